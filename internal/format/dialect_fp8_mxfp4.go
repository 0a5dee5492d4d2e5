package format

import (
	"errors"
	"fmt"

	"github.com/tidwall/gjson"

	"qfs/internal/family"
	"qfs/internal/jsonedit"
)

// The keys with which MiMo and Ling declare MXFP4 routed experts in an FP8 config.
const (
	storeDTypeKey     = "store_dtype"
	expertMethodKey   = "routed_experts_quant_method"
	mxfp4BlockSizeKey = "mxfp4_block_size"
)

func declaresMXFP4Experts(settings gjson.Result) bool {
	return settings.Get(storeDTypeKey).Str == "mxfp4" || settings.Get(expertMethodKey).Str == "mxfp4"
}

func parseMXFP4Experts(settings gjson.Result) ([]Encoding, error) {
	if !declaresMXFP4Experts(settings) {
		return nil, nil
	}
	if size := settings.Get(mxfp4BlockSizeKey); size.Type != gjson.Null && size.Num != float64(mxfp4Format.Block.Cols) {
		return nil, fmt.Errorf("qfs cannot decode %s %.100s, only %d", mxfp4BlockSizeKey, size.Raw, mxfp4Format.Block.Cols)
	}
	return []Encoding{{Format: mxfp4Format}}, nil
}

// amendMXFP4Experts deletes the declaration of MXFP4 experts if model has none left.
func amendMXFP4Experts(settings jsonedit.Document, model *Model) (jsonedit.Document, error) {
	if !declaresMXFP4Experts(settings.Get()) {
		return settings, nil
	}
	isMXFP4 := map[bool]bool{}
	for _, module := range model.Modules {
		if module.Role == family.RoutedExpert && module.IsQuantized {
			hasMXFP4Codes := module.Format.Code == mxfp4Format.Code && module.Format.Block == mxfp4Format.Block
			isMXFP4[hasMXFP4Codes && (module.Target == nil || module.Target.Format == mxfp4Format)] = true
		}
	}
	switch {
	case !isMXFP4[true]:
		return settings.Delete(storeDTypeKey).Delete(expertMethodKey).Delete(mxfp4BlockSizeKey), nil
	case isMXFP4[false]:
		return settings, errors.New(storeDTypeKey + " cannot describe MXFP4 experts in some layers and another format in others; convert the experts of all layers")
	}
	return settings, nil
}
