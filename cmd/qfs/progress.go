package main

import (
	"fmt"
	"os"

	"qfs/internal/units"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"
)

const (
	// maxStageLength leaves room for the percentage and the remaining time in 40 columns.
	maxStageLength = 24
	// minWideColumnCount is the terminal width at which the size and the speed fit too.
	minWideColumnCount = 72
)

// progressBar draws one stage at a time on stderr, if that is a terminal.
type progressBar struct {
	display *mpb.Progress
	bar     *mpb.Bar
}

func (p *progressBar) Begin(stage string, totalBytes int64) {
	p.clear()
	if totalBytes == 0 || !term.IsTerminal(int(os.Stderr.Fd())) {
		return
	}
	decorators := []decor.Decorator{decor.NewPercentage("%d ")}
	if width, _, _ := term.GetSize(int(os.Stderr.Fd())); width >= minWideColumnCount {
		decorators = append(decorators, decor.Name("of "+units.FormatSize(totalBytes)), decor.AverageSpeed(decor.SizeB1000(0), ", % .0f, "))
	}
	decorators = append(decorators, decor.AverageETA(decor.ET_STYLE_GO))
	p.display = mpb.New(mpb.WithOutput(os.Stderr))
	p.bar = p.display.AddBar(totalBytes, mpb.BarRemoveOnComplete(),
		mpb.PrependDecorators(decor.Name(fmt.Sprintf("%.*s", maxStageLength, stage))), mpb.AppendDecorators(decorators...))
}

func (p *progressBar) Advance(byteCount int64) {
	if p.bar != nil {
		p.bar.IncrInt64(byteCount)
	}
}

// clear removes the bar from the terminal. Call it before printing other output.
func (p *progressBar) clear() {
	if p.bar != nil {
		p.bar.Abort(true)
		p.display.Wait()
		p.bar = nil
	}
}
