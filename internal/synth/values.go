package synth

import (
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
	"math"
	"math/rand/v2"
	"sort"
	"strings"
	"sync"

	"github.com/x448/float16"

	"qfs/tensorcodec"
)

// NormalDistribution is specified by its mean and standard deviation.
type NormalDistribution struct{ Mean, Deviation float64 }

// The standard deviations of real weights and of their quantized codes.
const (
	weightDeviation = 0.02
	fp8Deviation    = 110
	fp4Deviation    = 2.5
)

// newScaleDistribution has the spread of real block scales. All its sampled
// quantiles are positive.
func newScaleDistribution(mean float64) NormalDistribution { return NormalDistribution{mean, mean / 8} }

// tableKey contains the parameters that determine a quantileTable.
type tableKey struct {
	dtype tensorcodec.DType
	// distribution is zero for uniformly distributed bits.
	distribution NormalDistribution
}

func (t Tensor) getTableKey() tableKey {
	scale := t.isScale()
	dtype := t.DType
	if scale && dtype == tensorcodec.U8 {
		dtype = tensorcodec.F8E8M0
	}
	switch {
	case t.Values != NormalDistribution{}:
		return tableKey{dtype, t.Values}
	case t.hasPackedWords():
		return tableKey{dtype: dtype}
	case dtype == tensorcodec.F8E8M0:
		return tableKey{dtype, newScaleDistribution(weightDeviation / fp4Deviation)}
	case scale && dtype == tensorcodec.F8E4M3:
		return tableKey{dtype, newScaleDistribution(200)}
	case scale:
		return tableKey{dtype, newScaleDistribution(weightDeviation / fp8Deviation)}
	case dtype == tensorcodec.U8, dtype == tensorcodec.I8:
		return tableKey{dtype, NormalDistribution{0, fp4Deviation}}
	case dtype.Bits() == 8:
		return tableKey{dtype, NormalDistribution{0, fp8Deviation}}
	case strings.HasSuffix(t.Name, "norm.weight"):
		return tableKey{dtype, newScaleDistribution(1)}
	default:
		return tableKey{dtype, NormalDistribution{0, weightDeviation}}
	}
}

// A quantileTable contains a distribution's encoded quantiles, so that sampling a
// value costs 16 random bits and one load.
type quantileTable [1 << 16]uint32

var tableCache sync.Map // tableKey to *quantileTable

func (p tableKey) getTable() *quantileTable {
	if cached, ok := tableCache.Load(p); ok {
		return cached.(*quantileTable)
	}
	values := new(quantileTable)
	for i := range values {
		values[i] = p.encodeQuantile(i)
	}
	tableCache.Store(p, values)
	return values
}

func (b NormalDistribution) computeQuantile(i, count int) float64 {
	return b.Mean + b.Deviation*math.Sqrt2*math.Erfinv(float64(2*i+1)/float64(count)-1)
}

func (p tableKey) encodeQuantile(i int) uint32 {
	if p.distribution == (NormalDistribution{}) {
		return uint32(rand.NewPCG(uint64(i), 0).Uint64())
	}
	value := p.distribution.computeQuantile(i, len(quantileTable{}))
	switch p.dtype {
	case tensorcodec.F32:
		return math.Float32bits(float32(value))
	case tensorcodec.BF16:
		return (math.Float32bits(float32(value)) + 0x8000) >> 16
	case tensorcodec.F16:
		return uint32(float16.Fromfloat32(float32(value)))
	case tensorcodec.F8E5M2:
		return uint32(float16.Fromfloat32(float32(value))) >> 8
	case tensorcodec.F8E4M3:
		return encodeMinifloat(value, 4, 3, 0x7e)
	case tensorcodec.F8E8M0:
		return uint32(127 + math.Round(math.Log2(value)))
	case tensorcodec.U8, tensorcodec.I8:
		return encodeMinifloat(p.distribution.computeQuantile(i>>8, 256), 2, 1, 7)<<4 | encodeMinifloat(p.distribution.computeQuantile(i&255, 256), 2, 1, 7)
	default: // Zeros and ones are valid in every other dtype.
		return uint32(i & 1)
	}
}

// encodeMinifloat returns the code nearest to value in a small float type.
func encodeMinifloat(value float64, exponentBits, mantissaBits, maxCode int) uint32 {
	magnitude := func(code int) float64 {
		exponent := max(code>>mantissaBits, 1)
		bias := 1<<(exponentBits-1) - 1
		return math.Ldexp(float64(code-(exponent-1)<<mantissaBits), exponent-bias-mantissaBits)
	}
	code := sort.Search(maxCode, func(code int) bool {
		return magnitude(code)+magnitude(code+1) > 2*math.Abs(value)
	})
	if value < 0 {
		code |= 1 << (exponentBits + mantissaBits)
	}
	return uint32(code)
}

func (t Tensor) writeValues(out io.Writer, seed uint64) error {
	size := t.getByteSize()
	if t.Data != nil {
		if int64(len(t.Data)) != size {
			return fmt.Errorf("len(Data) is %d, but the shape requires %d bytes", len(t.Data), size)
		}
		_, err := out.Write(t.Data)
		return err
	}
	name := fnv.New64a()
	_, _ = name.Write([]byte(t.Name))
	random := rand.NewPCG(seed, name.Sum64())
	values := t.getTableKey().getTable()
	elementBytes := (t.DType.Bits() + 7) / 8
	const padding = 32 // bytes that fill may write past length
	buffer := make([]byte, min(size, 1<<18)+padding)
	for size > 0 {
		length := min(int(size), len(buffer)-padding)
		values.fill(buffer, length, elementBytes, random)
		if _, err := out.Write(buffer[:length]); err != nil {
			return err
		}
		size -= int64(length)
	}
	return nil
}

// fill samples four values per iteration. Each store is 8 bytes wide regardless of
// width; the next store overwrites the excess.
func (values *quantileTable) fill(buffer []byte, length, elementBytes int, random *rand.PCG) {
	for offset := 0; offset < length; offset += 4 * elementBytes {
		bits := random.Uint64()
		binary.LittleEndian.PutUint64(buffer[offset:], uint64(values[uint16(bits)]))
		binary.LittleEndian.PutUint64(buffer[offset+elementBytes:], uint64(values[uint16(bits>>16)]))
		binary.LittleEndian.PutUint64(buffer[offset+2*elementBytes:], uint64(values[uint16(bits>>32)]))
		binary.LittleEndian.PutUint64(buffer[offset+3*elementBytes:], uint64(values[uint16(bits>>48)]))
	}
}
