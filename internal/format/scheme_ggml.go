package format

import (
	"strings"

	"qfs/quant"
)

// ggmlScheme writes a GGML type, whose blocks contain their own scales. It is not
// registered, because a safetensors file cannot store it.
type ggmlScheme struct{ blockScheme }

var ggmlTargets = newGGMLTargets(quant.F32, quant.F16, quant.BF16, quant.Q8_0, quant.Q4_0, quant.Q4_1, quant.Q5_0, quant.Q5_1,
	quant.Q4K, quant.Q5K, quant.Q6K, quant.GGMLMXFP4)

func newGGMLTargets(elems ...quant.Elem) map[string]*Target {
	targets := map[string]*Target{}
	for _, elem := range elems {
		spec := Spec{Name: strings.ToLower(elem.String()), Encoder: quant.NewGGMLEncoder(elem)}
		targets[spec.Name] = new(newDefaultTarget(&ggmlScheme{blockScheme{spec: spec}}))
	}
	return targets
}

// FindGGMLTarget returns the shared target of a GGML type such as "Q4_K" or "f16", or nil.
// Its only part is [PartCodes].
func FindGGMLTarget(typeName string) *Target { return ggmlTargets[strings.ToLower(typeName)] }

func (*ggmlScheme) CheckShape(target *Target, columnCount int) error {
	return checkGroupSizes(columnCount, target.Code.BlockLength())
}

// ListTensors lists no tensor: a GGUF header names and types its own.
func (*ggmlScheme) ListTensors(dst []Tensor, _ *Target, _ Shape) []Tensor { return dst }
