//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"qfs/views"
)

// engineStartupTime stands for an engine's imports, during which it reads no weights.
const engineStartupTime = "8s"

var prefetchConversions = listConversionsFrom("bf16", "bf16", "fp8-block128", "nvfp4")

// engineReport is the output of the child command "engine".
type engineReport struct {
	FirstPass, SecondPass measurement
	// Stats are the mount's counters after the first pass.
	Stats views.Stats
}

// runEngine waits for startupTime and reads the view in directory. With the method
// "mmap" it reads it a second time.
func runEngine(method, startupTime, directory string) error {
	delay, err := time.ParseDuration(startupTime)
	if err != nil {
		return err
	}
	load := newShardLoader(method)
	time.Sleep(delay)
	var report engineReport
	if report.FirstPass, err = timeReadPass(load, directory); err != nil {
		return err
	}
	text, err := os.ReadFile(filepath.Join(directory, "..", ".qfs", "stats.json"))
	if err := errors.Join(err, json.Unmarshal(text, &report.Stats)); err != nil {
		return err
	}
	if method == "mmap" {
		if report.SecondPass, err = timeReadPass(load, directory); err != nil {
			return err
		}
	}
	return json.NewEncoder(os.Stdout).Encode(report)
}

// measureEngine runs the child command "engine" under `qfs run`, after the arguments in
// wrapper. CPU time and peak RSS include the engine's.
func (b *bench) measureEngine(c conversion, runAs account, method string, wrapper ...string) (firstPass, secondPass measurement, err error) {
	source, flags, err := b.prepareConversion(c)
	if err != nil {
		return measurement{}, measurement{}, err
	}
	args := slices.Concat(wrapper, b.newQFSCommand("run", source).Args, flags, []string{"--"}, b.newChildCommand("engine", method, engineStartupTime, "{}").Args)
	cmd := runAs.setCredentials(exec.Command(args[0], args[1:]...))
	var report engineReport
	firstPass, err = decodeOutput(cmd, &report)
	sourceBytes, sizeErr := sumShardSizes(source)
	if err := errors.Join(err, sizeErr); err != nil {
		return measurement{}, measurement{}, err
	}
	firstPass.Seconds, firstPass.Bytes = report.FirstPass.Seconds, report.FirstPass.Bytes
	firstPass.Note = fmt.Sprintf("read %.2fx the source", float64(report.Stats.SourceBytesRead)/float64(sourceBytes))
	if c.coldCache {
		diskBytes := cmd.ProcessState.SysUsage().(*syscall.Rusage).Inblock * 512
		firstPass.Note += fmt.Sprintf(", %.2fx from disk", float64(diskBytes)/float64(sourceBytes))
	}
	return firstPass, report.SecondPass, nil
}

// listPrefetchGroups compares a loader's first pass under `qfs run` with its own second pass.
func (b *bench) listPrefetchGroups() (groups []group) {
	for _, c := range prefetchConversions {
		for _, runAs := range accounts {
			var secondPass measurement
			measureFirstPass := func() (firstPass measurement, err error) {
				firstPass, secondPass, err = b.measureEngine(c, runAs, "mmap")
				return firstPass, err
			}
			groups = append(groups, group{
				baselineName: "second pass", baseline: func() (measurement, error) { return secondPass, nil },
				rows: []row{{name: fmt.Sprintf("%s, %s", c, runAs), job: measureFirstPass}},
			})
		}
	}
	return groups
}

// listPrefetchCgroupGroups loads a view in a cgroup with a quarter of its size. The source
// is cold, so that its pages are charged to the cgroup too.
func (b *bench) listPrefetchCgroupGroups() []group {
	var g group
	for _, view := range []string{"bf16", "fp8-block128"} {
		for _, method := range []string{"read", "mmap-chunks"} {
			for _, runAs := range accounts {
				c := conversion{input: "bf16", view: view, coldCache: true}
				g.rows = append(g.rows, row{name: fmt.Sprintf("%s, %s, %s", c, method, runAs), job: b.newCgroupJob(c, runAs, method)})
			}
		}
	}
	return []group{g}
}

func (b *bench) newCgroupJob(c conversion, runAs account, method string) job {
	return func() (measurement, error) {
		// qfs rejects a lower limit, which a quarter of a small input would be.
		const minLimitBytes = 192 << 20
		viewBytes, err := b.computeViewSize(c)
		if err != nil {
			return measurement{}, err
		}
		limitBytes := max(viewBytes/4, minLimitBytes)
		cgroup, err := createMemoryCgroup(limitBytes)
		if err != nil {
			return measurement{}, err
		}
		sample, _, err := b.measureEngine(c, rootAccount, method, listCgroupWrapperArgs(cgroup, runAs)...)
		sample.Note += "; limit " + formatMebibytes(limitBytes)
		return sample, errors.Join(err, os.Remove(cgroup))
	}
}

func (b *bench) computeViewSize(c conversion) (size int64, err error) {
	source, err := b.ensureInput(c.input)
	if err != nil {
		return 0, err
	}
	err = useView(source, []string{"--view", c.view}, func(view *views.View) error {
		size = view.Size()
		return nil
	})
	return size, err
}
