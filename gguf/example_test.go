package gguf_test

import (
	"encoding/hex"
	"fmt"
	"log"

	"qfs/gguf"
)

func ExampleEncodeHeader() {
	header, err := gguf.EncodeHeader(
		[]gguf.KeyValue{{Key: "key", Value: []int32{7}}},
		[]gguf.Tensor{{Name: "weight", Dimensions: []int{32}, Type: gguf.Q8_0, Size: 34}},
	)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(hex.Dump(header))
	// Output:
	// 00000000  47 47 55 46 03 00 00 00  01 00 00 00 00 00 00 00  |GGUF............|
	// 00000010  01 00 00 00 00 00 00 00  03 00 00 00 00 00 00 00  |................|
	// 00000020  6b 65 79 09 00 00 00 05  00 00 00 01 00 00 00 00  |key.............|
	// 00000030  00 00 00 07 00 00 00 06  00 00 00 00 00 00 00 77  |...............w|
	// 00000040  65 69 67 68 74 01 00 00  00 20 00 00 00 00 00 00  |eight.... ......|
	// 00000050  00 08 00 00 00 00 00 00  00 00 00 00 00 00 00 00  |................|
}
