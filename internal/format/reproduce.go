package format

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/quant"
)

var (
	errZeroPoints        = errors.New("qfs writes zero points only for 4-bit integers in the pack-quantized format")
	errStaticActivations = errors.New("the config declares static activation scales, which need calibration data")
)

// CheckReproducible returns an error if qfs cannot write weights that the config describes.
func (c *Config) CheckReproducible() error {
	switch {
	case !c.IsDeclared():
		return errors.New("the config has no quantization_config")
	case c.Dialect.Spec().StoresQWeights:
		return fmt.Errorf("qfs reads quant_method %q but does not write it; its 4-bit integer view is int4", c.method)
	case slices.ContainsFunc(c.Encodings, func(encoding Encoding) bool { return encoding.HasActivationOrder }):
		return errors.New(`the config declares actorder "group", which needs calibration data`)
	case c.Settings.Get("activation_scheme").Str == "static" || c.Settings.Get("kv_cache_scheme").IsObject():
		return errStaticActivations
	}
	for _, group := range c.Settings.Get("config_groups").ForEach {
		weights := group.Get("weights")
		switch isPacked := strings.HasPrefix(cmp.Or(group.Get("format").Str, c.Settings.Get("format").Str), "pack"); {
		case group.Get("input_activations").IsObject() && group.Get("input_activations.dynamic").Type != gjson.True:
			return errStaticActivations
		case weights.Get("symmetric").Type == gjson.False && (weights.Get("type").Str != "int" || weights.Get("num_bits").Int() != 4):
			return errZeroPoints
		case weights.Get("type").Str == "int" && weights.Get("num_bits").Int() < 8 && !isPacked:
			return errors.New("qfs writes integers of under 8 bits only in the pack-quantized format")
		}
	}
	return nil
}

// CheckDeterminesLayout returns an error if the config alone, without any tensor
// header, does not determine which tensors to write.
func (c *Config) CheckDeterminesLayout() error {
	if c.Dialect.Spec().omitsTensorLayout {
		return fmt.Errorf("a %s config without shards does not determine which tensors to write", c.method)
	}
	return nil
}

// FindTarget returns the target that writes one of the config's encodings.
// modelElem is the dtype of the model that is converted.
func (c *Config) FindTarget(encoding Encoding, modelElem quant.Elem) (Target, error) {
	dialect := c.Dialect.Spec()
	for _, scheme := range schemes {
		if encoding.Block.Rows > maxBlockRows || !scheme.MatchesEncoding(encoding, dialect) {
			continue
		}
		target := newDefaultTarget(scheme)
		switch {
		case encoding.Asymmetric && (!target.HasZeroPoints() || !dialect.QuantizesEachLinear):
			return Target{}, errZeroPoints
		case encoding.Asymmetric:
			target.RequiresZeroPoints = true
		case target.HasZeroPoints():
			target = target.WithoutZeroPoints()
			// A reference with zero points elsewhere is not plain rounding, so neither is this module.
			target.Search = slices.ContainsFunc(c.Encodings, func(other Encoding) bool { return other.Asymmetric })
		}
		target.Block, target.ScalesName = encoding.Block, cmp.Or(dialect.ScalesName, target.ScalesName)
		target.Pow2 = scheme.Spec().AcceptsScale(ScalePow2) && (encoding.Scale == quant.E8M0 || c.Pow2)
		if dialect.usesModelDType {
			target.Scale = cmp.Or(encoding.Scale, target.Scale, modelElem)
		} else {
			target.Scale = cmp.Or(encoding.Scale, quant.F32)
		}
		return target, nil
	}
	return Target{}, fmt.Errorf("qfs cannot write %s in this layout", Describe(encoding.Format))
}
