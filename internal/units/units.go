// Package units formats sizes, so that every command shows one size the same way.
package units

import (
	"strings"

	"github.com/dustin/go-humanize"
)

// FormatSize returns byteCount in decimal units with three significant digits, such as "1.26 GB".
func FormatSize[T int64 | uint64](byteCount T) string {
	if byteCount < 1000 {
		return humanize.Comma(int64(byteCount)) + " B"
	}
	return humanize.BytesN(uint64(byteCount), 3)
}

// FormatSizeAbove returns the smallest size of three significant digits that exceeds
// byteCount, without a space, as the value of a flag.
func FormatSizeAbove(byteCount int64) string {
	step := int64(1)
	for byteCount/step >= 1000 {
		step *= 10
	}
	return strings.ReplaceAll(FormatSize((byteCount/step+1)*step), " ", "")
}
