package tensorcodec_test

import (
	"bytes"
	"fmt"
	"log"

	"qfs/tensorcodec"
)

func Example() {
	tensors := []tensorcodec.Tensor{{Name: "norm.weight", DType: tensorcodec.BF16, Shape: []int64{4}}}
	shard := tensorcodec.AppendHeader(nil, nil, tensors)
	shard = append(shard, make([]byte, tensors[0].Size)...)

	header, err := tensorcodec.ReadHeader(bytes.NewReader(shard), int64(len(shard)))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", header.Tensors[0])
	// Output: {Name:norm.weight DType:BF16 Shape:[4] Offset:80 Size:8}
}
