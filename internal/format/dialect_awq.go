package format

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

const awqMethod = "awq"

// awqDialect is AutoAWQ's config. qfs reads its GEMM layout.
type awqDialect struct{ qweightDialect }

var _ = registerDialect(awqDialect{})

func (awqDialect) MatchesConfig(method string, _ gjson.Result) bool { return method == awqMethod }

func (awqDialect) ParseConfig(config *Config) ([]Encoding, error) {
	if _, err := config.getLayoutName([]string{"version", "checkpoint_format", "format"}, "gemm"); err != nil {
		return nil, err
	}
	if backend := config.getQWeightSetting("backend").Str; strings.EqualFold(backend, "llm-awq") {
		return nil, fmt.Errorf("qfs cannot decode the layout of the AWQ backend %q; use a checkpoint in the GEMM layout", backend)
	}
	return config.parseQWeightEncodings(func(overrides gjson.Result) (Encoding, error) {
		bits := cmp.Or(overrides.Get("bits").Raw, config.getQWeightSetting("bits", "w_bit").Raw)
		if bits != "4" {
			return Encoding{}, fmt.Errorf("bits is %.20q, but qfs decodes only 4-bit AWQ weights", bits)
		}
		return config.newQWeightEncoding(Packing{Bits: 4, IsAWQ: true}, overrides)
	})
}
