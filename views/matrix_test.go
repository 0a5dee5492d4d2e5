package views

import (
	"slices"
	"testing"

	"qfs/internal/checkpoint"
	"qfs/internal/synth"
	"qfs/quant"
	"qfs/source"
)

// negatedMatrix is a minimal transform: it flips the sign of every weight.
type negatedMatrix struct{ checkpoint.Matrix }

func (negatedMatrix) StoredFormat() (checkpoint.StoredFormat, bool) {
	return checkpoint.StoredFormat{}, false
}

func (m negatedMatrix) ReadRows(firstRow, rowCount int, decodeElem quant.Elem, use func(*quant.Band) error) error {
	return m.Matrix.ReadRows(firstRow, rowCount, decodeElem, func(stored *quant.Band) error {
		values := make([]byte, 4*stored.Rows*stored.Cols)
		if err := quant.Decode(values, quant.F32, stored); err != nil {
			return err
		}
		for signByte := 3; signByte < len(values); signByte += 4 {
			values[signByte] ^= 0x80
		}
		return use(quant.NewFloatBand(quant.F32, stored.Rows, stored.Cols, values))
	})
}

func TestTransformedMatrixDisablesCopyAndRepack(t *testing.T) {
	for _, test := range []struct {
		model synth.Checkpoint
		view  string
	}{
		{synth.Llama(smallSize), "bf16"},
		{synth.Llama(smallSize).BlockFP8(), "fp8-block128"},
		{synth.Llama(smallSize).ModelOptNVFP4(), "nvfp4"},
	} {
		tree := generateCheckpoint(t, test.model)
		s := must(Open(tree, Options{}))
		module := s.checkpoint.FindModule(downProj)
		module.Matrix = negatedMatrix{module.Matrix}
		v := must(s.View(must(LoadRecipe(test.view))))

		expected := decodeWeights(tree)[downProj]
		expected.values = slices.Clone(expected.values)
		for i := range expected.values {
			expected.values[i] = -expected.values[i]
		}
		if actual := computeRelativeError(expected, decodeWeights(v)[downProj]); !(actual <= errorBounds[test.view]) {
			t.Errorf("%s: the relative error against the transformed weights is %v", test.view, actual)
		}
		if must(source.OpenFile(v, "model.safetensors")).(source.Alias).Origin() != nil {
			t.Errorf("%s: export would clone or link the source's shard", test.view)
		}
	}
}

func TestViewIgnoresLaterRecipeChanges(t *testing.T) {
	tree, recipe := generateCheckpoint(t, synth.Llama(smallSize).F16()), must(LoadRecipe("bf16"))
	v := must(must(Open(tree, Options{})).View(recipe))
	if err := (Adjustments{Keep: []string{downProj}}).Apply(recipe); err != nil {
		t.Fatal(err)
	}
	assertTensorsEqual(t, readTensors(v), readTensors(buildView(t, tree, "bf16")))
}
