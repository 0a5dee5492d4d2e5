package checkpoint

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing/fstest"

	"github.com/x448/float16"

	"qfs/tensorcodec"
)

// storedTensor is a header with its bytes. Nil data means zeros.
type storedTensor struct {
	tensorcodec.Tensor
	data []byte
}

func newModelTree(config string, tensors ...storedTensor) fstest.MapFS {
	headers := make([]tensorcodec.Tensor, len(tensors))
	for i, tensor := range tensors {
		headers[i] = tensor.Tensor
	}
	shard := newShard(headers...)
	for i, tensor := range tensors {
		copy(shard.Data[headers[i].Offset:], tensor.data)
	}
	return fstest.MapFS{"config.json": newTextFile(config), "model.safetensors": shard}
}

// newWordTensor returns a 2-D I32 tensor, or a 1-D one if rowCount is 0.
func newWordTensor(name string, rowCount, columnCount int, getWord func(row, column int) uint32) storedTensor {
	tensor := storedTensor{Tensor: newTensor(name, tensorcodec.I32, int64(rowCount), int64(columnCount))}
	if rowCount == 0 {
		tensor.Shape = tensor.Shape[1:]
	}
	for i := range max(rowCount, 1) * columnCount {
		tensor.data = littleEndian.AppendUint32(tensor.data, getWord(i/columnCount, i%columnCount))
	}
	return tensor
}

// packWord returns one word of the bit stream of fieldCount fields, one bit at a time.
func packWord(wordIndex, bits, fieldCount int, getField func(index int) int) (word uint32) {
	for bit := range 32 {
		if position := 32*wordIndex + bit; position/bits < fieldCount {
			word |= uint32(getField(position/bits)>>(position%bits)&1) << bit
		}
	}
	return word
}

// groupedWeight is the reference implementation of a weight with groups and zero points.
type groupedWeight struct {
	bits, groupSize, groupCount, outputCount, inputCount int
	// These are indexed by output, and then by input or group.
	codes, zeroPoints [][]int
	scales            [][]float16.Float16
	groups            []int
}

// newGroupedWeight returns random codes. groupSize -1 means one group.
func newGroupedWeight(random *rand.Rand, bits, groupSize, outputCount, inputCount int, isShuffled bool) *groupedWeight {
	w := &groupedWeight{bits: bits, groupSize: groupSize, outputCount: outputCount, inputCount: inputCount}
	if groupSize < 0 {
		groupSize = inputCount
	}
	w.groupCount = (inputCount + groupSize - 1) / groupSize
	for input, position := range random.Perm(inputCount) {
		if !isShuffled {
			position = input
		}
		w.groups = append(w.groups, position/groupSize)
	}
	for range outputCount {
		codes, zeroPoints, scales := make([]int, inputCount), make([]int, w.groupCount), make([]float16.Float16, w.groupCount)
		for input := range codes {
			codes[input] = random.IntN(1 << bits)
		}
		for group := range scales {
			zeroPoints[group], scales[group] = random.IntN(1<<bits), float16.Fromfloat32(float32(random.NormFloat64()))
		}
		w.codes, w.zeroPoints, w.scales = append(w.codes, codes), append(w.zeroPoints, zeroPoints), append(w.scales, scales)
	}
	return w
}

func (w *groupedWeight) getValue(output, input int) float32 {
	group := w.groups[input]
	return float32(w.codes[output][input]-w.zeroPoints[output][group]) * w.scales[output][group].Float32()
}

func roundToBF16(value float32) float32 {
	bits := math.Float32bits(value)
	return math.Float32frombits((bits + 0x7fff + bits>>16&1) &^ 0xffff)
}

func (w *groupedWeight) countWords(fieldCount int) int { return (fieldCount*w.bits + 31) / 32 }

func newScaleTensor(name string, rowCount, columnCount int, getScale func(row, column int) float16.Float16) storedTensor {
	tensor := storedTensor{Tensor: newTensor(name, tensorcodec.F16, int64(rowCount), int64(columnCount))}
	for i := range rowCount * columnCount {
		tensor.data = littleEndian.AppendUint16(tensor.data, getScale(i/columnCount, i%columnCount).Bits())
	}
	return tensor
}

func (w *groupedWeight) packScales(module string) storedTensor {
	return newScaleTensor(module+".scales", w.groupCount, w.outputCount, func(group, output int) float16.Float16 { return w.scales[output][group] })
}

func (w *groupedWeight) packGroupIndex(name string) storedTensor {
	return newWordTensor(name, 0, w.inputCount, func(_, input int) uint32 { return uint32(w.groups[input]) })
}

// packGPTQ subtracts fieldOffset from each zero point, and wordOffsets from the packed words.
func (w *groupedWeight) packGPTQ(module string, fieldOffset int, wordOffsets [3]uint32) []storedTensor {
	return []storedTensor{
		newWordTensor(module+".qweight", w.countWords(w.inputCount), w.outputCount, func(word, output int) uint32 {
			return packWord(word, w.bits, w.inputCount, func(input int) int { return w.codes[output][input] })
		}),
		newWordTensor(module+".qzeros", w.groupCount, w.countWords(w.outputCount), func(group, word int) uint32 {
			return packWord(word, w.bits, w.outputCount, func(output int) int { return w.zeroPoints[output][group] - fieldOffset }) - wordOffsets[word%3]
		}),
		w.packScales(module), w.packGroupIndex(module + ".g_idx"),
	}
}

func (w *groupedWeight) packAWQ(module string) []storedTensor {
	packRows := func(name string, rowCount int, fields [][]int) storedTensor {
		return newWordTensor(module+name, rowCount, w.outputCount/8, func(row, word int) uint32 {
			return packWord(0, 4, 8, func(nibble int) int { return fields[8*word+[]int{0, 2, 4, 6, 1, 3, 5, 7}[nibble]][row] })
		})
	}
	return []storedTensor{packRows(".qweight", w.inputCount, w.codes), packRows(".qzeros", w.groupCount, w.zeroPoints), w.packScales(module)}
}

func (w *groupedWeight) packCompressed(module string) (settings string, tensors []storedTensor) {
	settings = fmt.Sprintf(`"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"g": {"targets": ["Linear"],
		"weights": {"num_bits": %d, "type": "int", "strategy": "group", "group_size": %d, "symmetric": false, "actorder": "group"}}}`, w.bits, w.groupSize)
	return settings, []storedTensor{
		newWordTensor(module+".weight_packed", w.outputCount, w.countWords(w.inputCount), func(output, word int) uint32 {
			return packWord(word, w.bits, w.inputCount, func(input int) int { return w.codes[output][input] })
		}),
		newWordTensor(module+".weight_zero_point", w.countWords(w.outputCount), w.groupCount, func(word, group int) uint32 {
			return packWord(word, w.bits, w.outputCount, func(output int) int { return w.zeroPoints[output][group] })
		}),
		newScaleTensor(module+".weight_scale", w.outputCount, w.groupCount, func(output, group int) float16.Float16 { return w.scales[output][group] }),
		w.packGroupIndex(module + ".weight_g_idx"),
	}
}
