package quant_test

import (
	"encoding/binary"
	"fmt"
	"log"

	"qfs/quant"
)

// Four weights become INT8 codes under one F32 scale.
func Example() {
	weights, err := binary.Append(nil, binary.LittleEndian, []float32{-255, 100, 5, 0.5})
	if err != nil {
		log.Fatal(err)
	}
	src := &quant.Band{Format: quant.Format{Code: quant.F32}, Rows: 1, Cols: 4, Codes: weights}

	enc := quant.Encoder{
		Format: quant.Format{Code: quant.Int8, Scale: quant.F32, Block: quant.Block{Rows: 1}},
		Method: quant.StoredScale,
	}
	dst := &quant.Band{Format: enc.Format, Rows: 1, Cols: 4, Codes: make([]byte, 4), Scales: make([]byte, 4)}
	if err := quant.Convert(dst, src, enc, 0); err != nil {
		log.Fatal(err)
	}

	difference := quant.Compare(src, dst)
	fmt.Printf("codes % x, largest error %g, %d flushed to zero\n", dst.Codes, difference.MaxAbsDiff, difference.Flushed)
	// Output: codes 80 32 02 00, largest error 1, 1 flushed to zero
}
