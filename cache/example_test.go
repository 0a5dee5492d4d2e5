package cache_test

import (
	"fmt"
	"log"

	"qfs/cache"
)

func Example() {
	tiles := cache.New[int](1 << 20)
	fill := func(tile []byte) error {
		fmt.Println("converting")
		copy(tile, "codes")
		return nil
	}
	for range 2 {
		if err := tiles.Use(7, 5, fill, func(tile []byte) { fmt.Println(string(tile)) }); err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// converting
	// codes
	// codes
}
