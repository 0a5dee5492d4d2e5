package format

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"qfs/internal/jsonedit"
)

const gptqMethod = "gptq"

// gptqDialect is the config of AutoGPTQ, GPTQModel and optimum.
type gptqDialect struct{ qweightDialect }

var _ = registerDialect(gptqDialect{})

func (gptqDialect) MatchesConfig(method string, _ gjson.Result) bool { return method == gptqMethod }

func (gptqDialect) ParseConfig(config *Config) ([]Encoding, error) {
	layoutName, err := config.getLayoutName([]string{"checkpoint_format", "format"}, "gptq", "gptq_v2")
	if err != nil {
		return nil, err
	}
	if config.getQWeightSetting("is_marlin_format").Bool() {
		return nil, errors.New("is_marlin_format is true, and qfs cannot decode the Marlin layout; use a checkpoint in the gptq layout")
	}
	isSymmetric := config.getQWeightSetting("sym").Type == gjson.True
	hasSequentialGroups := config.getQWeightSetting("desc_act").Type == gjson.False
	for _, overrides := range config.getQWeightSetting("dynamic").ForEach {
		isSymmetric = isSymmetric && overrides.Get("sym").Type != gjson.False
		hasSequentialGroups = hasSequentialGroups && !overrides.Get("desc_act").Bool()
	}
	return config.parseQWeightEncodings(func(overrides gjson.Result) (Encoding, error) {
		bitsText := cmp.Or(overrides.Get("bits").Raw, config.getQWeightSetting("bits").Raw)
		bits, _ := strconv.Atoi(bitsText)
		if !slices.Contains([]int{2, 3, 4, 8}, bits) {
			return Encoding{}, fmt.Errorf("bits is %.20q, but qfs decodes only 2-, 3-, 4- and 8-bit GPTQ weights", bitsText)
		}
		packing := Packing{Bits: bits, IsSymmetric: isSymmetric, HasSequentialGroups: hasSequentialGroups}
		if layoutName == "gptq" {
			packing.ZeroPointOffset, packing.ZeroWordOffsets = chooseZeroPointOffsets(bits, config.getQWeightSetting("meta.quantizer"))
		}
		encoding, err := config.newQWeightEncoding(packing, overrides)
		isEnabled := func(key string) bool {
			return cmp.Or(overrides.Get(key).Raw, config.getQWeightSetting(key).Raw) == "true"
		}
		encoding.HasActivationOrder = isEnabled("desc_act") && !isEnabled("static_groups") && encoding.Block != perRow
		return encoding, err
	})
}

// chooseZeroPointOffsets returns what restores the zero points of checkpoint_format gptq,
// which stores each one minus 1. Older GPTQModel releases subtract from whole words, so
// a zero point of 0 borrows from its neighbor.
func chooseZeroPointOffsets(bits int, quantizers gjson.Result) (fieldOffset uint32, wordOffsets [3]uint32) {
	switch {
	case bits == 3 && hasGPTQModelBefore(quantizers, 7, 0):
		return 0, [3]uint32{0x24924924, 0x92492492, 0x49249249}
	case bits != 3 && hasGPTQModelBefore(quantizers, 7, 8):
		ones := uint32(0xffffffff) / (1<<bits - 1)
		return 0, [3]uint32{ones, ones, ones}
	}
	return 1, wordOffsets
}

// hasGPTQModelBefore reports whether an entry such as "gptqmodel:2.2.0" is older than major.minor.
func hasGPTQModelBefore(quantizers gjson.Result, major, minor int) bool {
	return slices.ContainsFunc(append(jsonedit.ToStrings(quantizers), quantizers.Str), func(entry string) bool {
		version := make([]int, 2)
		_, err := fmt.Sscanf(strings.ToLower(entry), "gptqmodel:%d.%d", &version[0], &version[1])
		return err == nil && slices.Compare(version, []int{major, minor}) < 0
	})
}
