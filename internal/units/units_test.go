package units

import (
	"testing"

	"github.com/dustin/go-humanize"
)

func TestFormatSizeAboveParsesToAtLeastTheSize(t *testing.T) {
	for size, expected := range map[int64]string{168_369_122: "169MB", 8_200_000: "8.21MB", 999_499_999: "1.00GB", 91_649_000: "91.7MB"} {
		if actual := FormatSizeAbove(size); actual != expected {
			t.Errorf("%d gives %q, expected %q", size, actual, expected)
		}
	}
	for size := int64(1000); size < 1e13; size += size/997 + 1 {
		text := FormatSizeAbove(size)
		if parsed, err := humanize.ParseBytes(text); err != nil || int64(parsed) < size || int64(parsed) > size+size/100 {
			t.Fatalf("%d gives %q, which parses to %d, %v", size, text, parsed, err)
		}
	}
}
