package format

import (
	"errors"
	"slices"

	"qfs/internal/jsonedit"
)

// mxfp4StackDialect is gpt-oss's quant_method, under which only expert stacks are quantized.
type mxfp4StackDialect struct{ singleEncodingDialect }

var gptOSSDialect = registerDialect(mxfp4StackDialect{singleEncodingDialect{method: "mxfp4", format: mxfp4Format}})

var gptOSSDialectSpec = DialectSpec{DescribesOnlyStacks: true}

func (mxfp4StackDialect) Spec() *DialectSpec { return &gptOSSDialectSpec }

func (d mxfp4StackDialect) WriteConfig(model *Model) (Output, error) {
	settings := jsonedit.Object{"quant_method": d.method, "modules_to_not_convert": model.listSkippedNames().listStoredNames()}
	output := Output{Settings: jsonedit.Marshal(settings)}
	if slices.ContainsFunc(model.Modules, func(module Module) bool { return module.IsStacked != (module.Target != nil) }) {
		return output, errors.New("quant_method mxfp4 requires that all experts are mxfp4 and that no other module is quantized")
	}
	return output, nil
}
