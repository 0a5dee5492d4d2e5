package layout

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"qfs/internal/checkpoint"
	"qfs/internal/filenames"
	"qfs/internal/format"
	"qfs/internal/jsonedit"
	"qfs/tensorcodec"
	"qfs/views/internal/compat"
	"qfs/views/internal/plan"
)

// expertDTypeKey is DeepSeek V4's top-level key for the encoding of routed experts.
const expertDTypeKey = "expert_dtype"

// addConfigs adds the view's config files, returns their text by name, and sets Notes and Loaders.
func (s *safetensorsContainer) addConfigs() (documents map[string][]byte, err error) {
	p := s.plan
	c, r, base, model := p.Checkpoint(), p.Recipe(), p.BaseCheckpoint(), p.DescribeModel()
	output, err := writeQuantization(p, model)
	declaredExpertDType := ""
	if base != nil {
		declaredExpertDType = base.GetSetting(expertDTypeKey).Str
	}
	expertDType, expertErr := p.Dialect().ChooseExpertDType(model, declaredExpertDType)
	if err = errors.Join(err, expertErr); err != nil && !r.SuppliesConfig() {
		return nil, fmt.Errorf("%w; a recipe can supply the %s itself, with its quant_method, under config", err, format.ConfigKey)
	}

	view := &compat.View{
		Checkpoint: c, Model: model, Dialect: p.Dialect().Spec(), VLLMShapeError: p.VLLMShapeError(),
		HasFP4Experts: expertDType == "fp4", ConfigDefect: output.TransformersDefect,
	}
	defect := view.FindTransformersDefect()
	guard := chooseGuard(defect, p)

	configs := c.Configs
	if len(configs) == 0 {
		configs = []*checkpoint.Document{{File: &checkpoint.File{Name: filenames.Config}, Text: []byte("{}\n")}}
	}
	documents = map[string][]byte{}
	settings, chosenGuard := output.Settings, guard
	for _, config := range configs {
		edited := editConfig(p, config, settings, expertDType, chosenGuard)
		if config.Name == filenames.Config {
			guard = getGuard(edited.Get(guardKey))
		}
		documents[config.Name] = renderDocument(edited, config.Text)
		// A config may have megabytes, so a view keeps its text only once it is read.
		s.addFile(config.Name, int64(len(documents[config.Name])), nil, func() io.ReaderAt {
			return bytes.NewReader(renderDocument(editConfig(p, config, settings, expertDType, chosenGuard), config.Text))
		})
	}
	if base != nil && base.ModelOptConfig != nil {
		edited := jsonedit.Document(base.ModelOptConfig.Text)
		if !p.PreservesEncodings() {
			edited = p.Dialect().AmendSideConfig(edited, base.Quantization, model, r.QuantizationPatch())
		}
		documents[filenames.ModelOptConfig] = renderDocument(edited, base.ModelOptConfig.Text)
		s.addTextFile(filenames.ModelOptConfig, documents[filenames.ModelOptConfig])
	}
	s.Notes, s.Loaders = output.Notes, view.ListStatuses(guard != "", defect)
	if guard != "" && s.Loaders[0].Loader == compat.Transformers {
		s.Notes = append(s.Notes, "does not load in "+s.Loaders[0].String())
	}
	return documents, nil
}

func editConfig(p *plan.Plan, config *checkpoint.Document, settings jsonedit.Document, expertDType, guard string) jsonedit.Document {
	edited := jsonedit.Document(config.Text)
	if !p.PreservesEncodings() {
		edited = replaceQuantization(edited, settings, expertDType)
	}
	if p.CastsModel() && p.Recipe().Only == nil {
		edited = setBF16DType(edited, p.Checkpoint().DType)
	}
	if config.Name != filenames.Config || p.PreservesEncodings() {
		return edited.ApplyPatch(p.Recipe().Config)
	}
	edited = editSubConfigs(edited, func(_ []string, subConfig jsonedit.Document) jsonedit.Document { return replaceGuard(subConfig, "") })
	edited = replaceGuard(edited, guard).ApplyPatch(p.Recipe().Config)
	if p.Recipe().SuppliesConfig() {
		return edited
	}
	return protectSubConfigs(edited, p)
}

// writeQuantization returns no settings if the view is unquantized or keeps the source's.
func writeQuantization(p *plan.Plan, model *format.Model) (format.Output, error) {
	switch base := p.BaseCheckpoint(); {
	case p.PreservesEncodings():
		return format.Output{}, nil
	case base != nil:
		return p.Dialect().AmendConfig(base.Quantization, model)
	case model.HasTargets():
		return p.Dialect().WriteConfig(model)
	}
	return format.Output{}, nil
}

// renderDocument keeps the whitespace of a file that has not changed.
func renderDocument(edited jsonedit.Document, original []byte) []byte {
	if bytes.Equal(edited, original) {
		return jsonedit.Unmask(original)
	}
	return edited.Indent()
}

// replaceQuantization replaces every key that describes encodings. settings may be nil.
func replaceQuantization(config, settings jsonedit.Document, expertDType string) jsonedit.Document {
	for _, key := range append([]string{expertDTypeKey}, format.ConfigKeys...) {
		if key != format.ConfigKey || settings == nil {
			config = config.Delete(key)
		}
		config = config.Delete("text_config", key)
	}
	config = deleteNestedSettings(config)
	if settings != nil {
		config = config.SetRaw(string(settings), format.ConfigKey)
	}
	if expertDType != "" {
		config = config.Set(expertDType, expertDTypeKey)
	}
	return config
}

// deleteNestedSettings removes quantization_config from every sub-config.
func deleteNestedSettings(config jsonedit.Document) jsonedit.Document {
	for key, value := range config.Get().ForEach {
		if key.Str != format.ConfigKey && value.IsObject() && strings.Contains(value.Raw, format.ConfigKey) {
			if nested := deleteNestedSettings(jsonedit.Document(value.Raw).Delete(format.ConfigKey)); string(nested) != value.Raw {
				config = config.SetRaw(string(nested), key.Str)
			}
		}
	}
	return config
}

// setBF16DType replaces originalDType in a config and in its nested configs.
func setBF16DType(config jsonedit.Document, originalDType tensorcodec.DType) jsonedit.Document {
	name := map[tensorcodec.DType]string{tensorcodec.F16: "float16", tensorcodec.F32: "float32"}[originalDType]
	for key, value := range config.Get().ForEach {
		switch {
		case value.IsObject() && key.Str != format.ConfigKey:
			if nested := setBF16DType(jsonedit.Document(value.Raw), originalDType); string(nested) != value.Raw {
				config = config.SetRaw(string(nested), key.Str)
			}
		case (key.Str == "dtype" || key.Str == "torch_dtype") && (value.Str == name || value.Str == "torch."+name):
			config = config.Set("bfloat16", key.Str)
		}
	}
	return config
}
