package compare_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"qfs/internal/compare"
	"qfs/tensorcodec"
)

const dominantRowCount, dominantColumnCount = 256, 512

func generateValues(generate func(random *rand.Rand, index int) float64) []float32 {
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, dominantRowCount*dominantColumnCount)
	for i := range values {
		values[i] = float32(generate(random, i))
	}
	return values
}

func diffValues(t *testing.T, a, b []float32) *compare.Result {
	t.Helper()
	return diffCheckpoints(t,
		newCheckpoint(newTensor("m.weight", tensorcodec.F32, a, dominantRowCount, dominantColumnCount), newTensor("vector", tensorcodec.F32, a)),
		newCheckpoint(newTensor("m.weight", tensorcodec.F32, b, dominantRowCount, dominantColumnCount), newTensor("vector", tensorcodec.F32, b)))
}

func TestDominantValuesDoNotHideTheError(t *testing.T) {
	for name, isDominant := range map[string]func(index int) bool{
		"one value":    func(index int) bool { return index == 777 },
		"scattered":    func(index int) bool { return index%101 == 0 },
		"first row":    func(index int) bool { return index < dominantColumnCount },
		"many rows":    func(index int) bool { return index/dominantColumnCount%16 == 0 },
		"many columns": func(index int) bool { return index%16 == 0 },
		"one column":   func(index int) bool { return index%dominantColumnCount == 0 },
	} {
		for _, magnitude := range []float64{30, 1e6, 1e30} {
			for _, factor := range []float32{0, 0.75} {
				a := generateValues(func(random *rand.Rand, index int) float64 {
					if isDominant(index) {
						return magnitude
					}
					return 0.02 * random.NormFloat64()
				})
				b := slices.Clone(a)
				for i := range b {
					if !isDominant(i) {
						b[i] *= factor
					}
				}
				for _, tensor := range diffValues(t, a, b).Tensors {
					if expected := float64(1 - factor); math.Abs(tensor.RelError()-expected) > 1e-6 {
						t.Errorf("%s of %g: %s has error %g, expected %g", name, magnitude, tensor.Name, tensor.RelError(), expected)
					}
				}
				for _, tensor := range diffValues(t, b, a).Tensors {
					if expected := float64(1 - factor); !(tensor.RelError() >= expected) {
						t.Errorf("%s of %g, swapped: %s has error %g, expected at least %g", name, magnitude, tensor.Name, tensor.RelError(), expected)
					}
				}
			}
		}
	}
}

func TestOrdinaryDistributionsHaveNoDominantValues(t *testing.T) {
	for name, generate := range map[string]func(random *rand.Rand, index int) float64{
		"normal":     func(random *rand.Rand, _ int) float64 { return random.NormFloat64() },
		"log-normal": func(random *rand.Rand, _ int) float64 { return math.Exp(1.5 * random.NormFloat64()) },
		"sparse":     func(random *rand.Rand, _ int) float64 { return random.NormFloat64() * float64(random.IntN(100)/99) },
		"mostly dead rows": func(random *rand.Rand, index int) float64 {
			if index/dominantColumnCount%10 > 0 {
				return 1e-20 * random.NormFloat64()
			}
			return random.NormFloat64()
		},
	} {
		a := generateValues(generate)
		b := generateValues(func(_ *rand.Rand, index int) float64 { return math.Round(float64(a[index])*16) / 16 })
		for _, tensor := range diffValues(t, a, b).Tensors {
			if tensor.Dominance != nil {
				t.Errorf("%s: %s has dominance %+v, expected none", name, tensor.Name, tensor.Dominance)
			}
		}
	}
}
