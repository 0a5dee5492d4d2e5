package format

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/quant"
)

// SideConfig is a file beside config.json in which AWQ and GPTQ tools store their settings.
type SideConfig struct {
	Name     string
	Settings gjson.Result
}

// qweightDialect is what AWQ and GPTQ have in common. qfs reads both and writes neither.
type qweightDialect struct{ baseDialect }

var qweightDialectSpec = DialectSpec{StoresQWeights: true, declaresEveryEncoding: true}

func (qweightDialect) Spec() *DialectSpec { return &qweightDialectSpec }

func (d qweightDialect) AmendConfig(base *Config, model *Model) (Output, error) {
	if slices.ContainsFunc(model.Modules, differsFromBase) {
		return Output{}, fmt.Errorf("qfs cannot write a config with quant_method %q, so it cannot convert only some modules; "+
			"convert all of them, with --keep for those that should be BF16", base.method)
	}
	if len(base.sideConfigs) > 0 && base.fileName == base.sideConfigs[0].Name {
		return Output{}, nil // The view keeps that file.
	}
	return d.baseDialect.AmendConfig(base, model)
}

// inferQWeightMethod returns the quant_method of a side config, which older tools omit.
func inferQWeightMethod(settings gjson.Result) string {
	if settings.Get("w_bit").Exists() {
		return cmp.Or(settings.Get("quant_method").Str, awqMethod)
	}
	return cmp.Or(settings.Get("quant_method").Str, gptqMethod)
}

func (c *Config) listQWeightSettings() []SideConfig {
	return append([]SideConfig{{c.fileName, c.Settings}}, c.sideConfigs...)
}

// getQWeightSetting returns the value of the first of some synonyms. A side config
// supplies the keys that config.json lacks.
func (c *Config) getQWeightSetting(keys ...string) gjson.Result {
	for _, file := range c.listQWeightSettings() {
		for _, key := range keys {
			if value := file.Settings.Get(key); value.Type != gjson.Null {
				return value
			}
		}
	}
	return gjson.Result{}
}

// getLayoutName returns the layout that keys name, by default supportedNames[0]. Layouts
// can have equal shapes, so all files and keys must agree.
func (c *Config) getLayoutName(keys []string, supportedNames ...string) (string, error) {
	var layoutName, origin string
	for _, file := range c.listQWeightSettings() {
		for _, key := range keys {
			switch name := strings.ToLower(file.Settings.Get(key).String()); {
			case name == "":
			case !slices.Contains(supportedNames, name):
				return "", fmt.Errorf("qfs cannot decode the %s layout %.40q (%s in %s); use a checkpoint in the layout %s",
					c.method, name, key, file.Name, strings.Join(supportedNames, " or "))
			case layoutName != "" && name != layoutName:
				return "", fmt.Errorf("%s is %q, but %s in %s is %q; correct the wrong one", origin, layoutName, key, file.Name, name)
			default:
				layoutName, origin = name, key+" in "+file.Name
			}
		}
	}
	return cmp.Or(layoutName, supportedNames[0]), nil
}

// maxDynamicEncodings bounds the encodings that are tried for each module.
const maxDynamicEncodings = 64

// parseQWeightEncodings returns one encoding per distinct result of the rules under
// "dynamic", and last the default one. A module's shapes select among them.
func (c *Config) parseQWeightEncodings(parseEncoding func(overrides gjson.Result) (Encoding, error)) (encodings []Encoding, err error) {
	if rotation := c.getQWeightSetting("rotation"); rotation.Type != gjson.Null {
		return nil, fmt.Errorf("qfs cannot undo the rotation %.40s; use a checkpoint without one", rotation.Raw)
	}
	defaultEncoding, err := parseEncoding(gjson.Result{})
	if err != nil {
		return nil, err
	}
	for pattern, overrides := range c.getQWeightSetting("dynamic").ForEach {
		if strings.HasPrefix(pattern.Str, "-:") {
			continue // An excluded module has a float weight.
		}
		encoding, err := parseEncoding(overrides)
		if err != nil {
			return nil, fmt.Errorf("dynamic rule %.100q: %w", pattern.Str, err)
		}
		if encoding != defaultEncoding && !slices.Contains(encodings, encoding) {
			encodings = append(encodings, encoding)
		}
		if len(encodings) > maxDynamicEncodings {
			return nil, fmt.Errorf("the dynamic rules exceed the limit of %d distinct encodings", maxDynamicEncodings)
		}
	}
	return append(encodings, defaultEncoding), nil
}

func (c *Config) newQWeightEncoding(packing Packing, overrides gjson.Result) (encoding Encoding, err error) {
	encoding = Encoding{Format: quant.Format{Code: quant.Int4, Block: perRow}, Packing: packing}
	if packing.Bits == 8 {
		encoding.Code = quant.Int8
	}
	groupSize := overrides.Get("group_size")
	if !groupSize.Exists() {
		groupSize = c.getQWeightSetting("group_size", "q_group_size")
	}
	if groupSize.Num != -1 {
		if encoding.Block, err = parseGroupSize(groupSize); err != nil {
			err = fmt.Errorf("group_size: %w", err)
		}
	}
	return encoding, err
}
