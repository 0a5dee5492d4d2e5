//go:build linux

package main

import (
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	firstTokenScript      = "tests/bench/first_token.py"
	threadedLoadersScript = "tests/interop/threaded_loaders.py"
)

// engineMemoryBytes covers an engine and the view's pages. With less pre-faulted memory, only
// the run under qfs would pay for the first use of those pages.
const engineMemoryBytes = 10 << 30

var firstTokenPattern = regexp.MustCompile(`(?m)^first token (.+) at ([\d.]+)$`)

// timeFirstToken measures from the start of cmd, so it includes qfs and the engine's
// imports, to the time that firstTokenScript prints. Note is the token.
func (b *bench) timeFirstToken(cmd *exec.Cmd) (measurement, error) {
	if err := b.syncAndPrefault(engineMemoryBytes); err != nil {
		return measurement{}, err
	}
	startTime := time.Now()
	stdout, err := captureOutput(rootAccount.setCredentials(cmd))
	if err != nil {
		return measurement{}, err
	}
	match := firstTokenPattern.FindStringSubmatch(stdout)
	if match == nil {
		return measurement{}, wrapCommandError(cmd, errors.New("no token in the output"), stdout)
	}
	unixSeconds, err := strconv.ParseFloat(match[2], 64)
	sample := getResourceUsage(cmd)
	sample.Seconds, sample.Note = unixSeconds-float64(startTime.UnixMicro())/1e6, match[1]
	return sample, err
}

// listFirstTokenGroups compares engines under `qfs run` with the same engines on an
// export in the page cache.
func (b *bench) listFirstTokenGroups() (groups []group) {
	for _, engine := range []struct{ name, pythonPath string }{{"transformers", b.pythonPath}, {"vllm", b.vllmPythonPath}} {
		if (engine.pythonPath == "" || b.realModelPath == "") && !b.reportOnly {
			continue
		}
		for _, c := range listConversionsFrom("real", "fp8-dynamic", "int4") {
			groups = append(groups, b.newFirstTokenGroup(c, engine.name, engine.pythonPath))
		}
	}
	return groups
}

func (b *bench) newFirstTokenGroup(c conversion, engine, pythonPath string) group {
	baseline := b.newExportReadJob(c, func(_ account, directory string) (measurement, error) {
		return b.timeFirstToken(exec.Command(pythonPath, firstTokenScript, engine, directory))
	})
	// An untimed run fills the engine's caches and provides the expected token.
	runWarmup := sync.OnceValues(baseline)
	runUnderQFS := func() (measurement, error) {
		expected, err := runWarmup()
		if err != nil {
			return measurement{}, err
		}
		source, flags, err := b.prepareConversion(c)
		if err != nil {
			return measurement{}, err
		}
		sample, err := b.timeFirstToken(b.newQFSCommand(slices.Concat([]string{"run", source}, flags, []string{"--", pythonPath, firstTokenScript, engine, "{}"})...))
		if err == nil && sample.Note != expected.Note {
			err = fmt.Errorf("the first token is %s, expected %s as on the export", sample.Note, expected.Note)
		}
		return sample, err
	}
	return group{baselineName: "exported copy", baseline: baseline, rows: []row{{name: engine + ", " + c.view, job: runUnderQFS}}}
}

// listThreadedLoaderGroups runs each loader with its default O_DIRECT reads on a cold mount.
func (b *bench) listThreadedLoaderGroups() []group {
	if b.pythonPath == "" && !b.reportOnly {
		return nil
	}
	g := group{baselineName: "transport", baseline: b.newTransportJob(b.newShardReader("read")), compareThroughput: true}
	for _, loader := range []string{"fastsafetensors", "runai", "instanttensor-pattern"} {
		load := func(_ account, directory string) (measurement, error) {
			sample, err := runSelfTimedCommand(exec.Command(b.pythonPath, threadedLoadersScript, loader, directory))
			if err == nil {
				sample.Bytes, err = sumShardSizes(directory)
			}
			return sample, err
		}
		for _, c := range listConversionsFrom("dense", "fp8-block128", "nvfp4") {
			g.rows = append(g.rows, row{name: c.String() + ", " + loader, job: b.newMountJob(c, rootAccount, load)})
		}
	}
	return []group{g}
}
