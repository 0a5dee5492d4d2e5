//go:build linux

// Bench times qfs against hardware baselines and comparable tools (peers).
// docs/benchmarks.md describes the method.
//
//	go run ./tests/bench [flags] [section]...
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
)

// bench contains the flags and state of one invocation.
type bench struct {
	workDirectory, pythonPath, anamnesisPath, realModelPath string
	llamaQuantizePath, ggufConverterPath                    string
	vllmPythonPath                                          string
	runCount, peerRunCount                                  int
	useSmallInputs, reportOnly                              bool
	rowFilter                                               *regexp.Regexp

	results        *results
	completedPeers map[string]bool
	failureCount   int
}

func main() {
	log.SetFlags(0)
	entryPoint := runBenchmarks
	if len(os.Args) > 2 && os.Args[1] == "child" {
		entryPoint = func() error { return runChild(os.Args[2], os.Args[3:]) }
	}
	if err := entryPoint(); err != nil {
		log.Fatal("bench: ", err)
	}
}

func runBenchmarks() error {
	b := &bench{completedPeers: map[string]bool{}}
	flag.StringVar(&b.workDirectory, "work", "/var/tmp/qfs-bench", "`directory` for inputs, outputs and results.json")
	flag.StringVar(&b.pythonPath, "python", "", "`interpreter` with llm-compressor and transformers; without it, their rows are skipped")
	flag.StringVar(&b.vllmPythonPath, "vllm-python", "", "`interpreter` with vLLM, for the section first-token")
	flag.StringVar(&b.anamnesisPath, "anamnesis", "", "`path` of the anamnesis program, a peer for decoding")
	flag.StringVar(&b.realModelPath, "real", "", "`directory` of a real BF16 model, for the sections odd, first-token, gguf and gguf-cpu")
	flag.StringVar(&b.llamaQuantizePath, "llama-quantize", "", "`path` of llama-quantize, the peer of the section gguf-cpu")
	flag.StringVar(&b.ggufConverterPath, "gguf-converter", "", "`path` of llama.cpp's convert_hf_to_gguf.py, which runs with -python")
	flag.IntVar(&b.runCount, "runs", 5, "runs of qfs and of its baseline in each row")
	flag.IntVar(&b.peerRunCount, "peer-runs", 1, "runs of each peer; 0 keeps the saved measurements")
	flag.BoolVar(&b.useSmallInputs, "small", false, "use small inputs, to test the benchmark itself")
	rowPattern := flag.String("rows", "", "run only the rows whose name matches this `regexp`")
	listOnly := flag.Bool("list", false, "print the names of the rows and exit")
	flag.BoolVar(&b.reportOnly, "report", false, "print the saved results and exit")
	chartPath := flag.String("chart", "", "draw the saved results of export-views into this SVG `file` and exit")
	prepareOnly := flag.Bool("prepare", false, "generate every input and exit")
	flag.Parse()

	var err error
	if b.rowFilter, err = regexp.Compile(*rowPattern); err != nil {
		return err
	}
	if b.workDirectory, err = filepath.Abs(b.workDirectory); err != nil {
		return err
	}
	if b.useSmallInputs {
		b.workDirectory = b.getWorkPath("small")
	}
	if b.results, err = loadResults(b.getWorkPath("results.json")); err != nil {
		return err
	}
	b.results.selectRealModel(b.realModelPath)
	sections, err := b.selectSections(flag.Args())
	if err != nil {
		return err
	}
	switch {
	case *listOnly:
		for _, section := range sections {
			for _, name := range section.listRowNames() {
				fmt.Printf("%s: %s\n", section.name, name)
			}
		}
		return nil
	case b.reportOnly:
		b.results.printReport(sections)
		return nil
	case *chartPath != "":
		return b.results.drawChart(*chartPath, b.newExportViewsSection())
	}
	if err := b.buildBinaries(); err != nil {
		return err
	}
	if *prepareOnly {
		return b.generateAllInputs()
	}
	for _, section := range sections {
		if err := b.runSection(section); err != nil {
			return err
		}
	}
	if b.failureCount > 0 {
		return fmt.Errorf("%d measurements failed", b.failureCount)
	}
	return nil
}

// selectSections returns the named sections, or all, with only the rows that match rowFilter.
func (b *bench) selectSections(names []string) ([]section, error) {
	allSections := b.listSections()
	selected := allSections
	if len(names) > 0 {
		selected = nil
	}
	for _, name := range names {
		i := slices.IndexFunc(allSections, func(s section) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("unknown section %q; -list prints the section names, and flags must precede them", name)
		}
		selected = append(selected, allSections[i])
	}
	for _, section := range selected {
		for i, group := range section.groups {
			section.groups[i].rows = slices.DeleteFunc(group.rows, func(r row) bool { return !b.rowFilter.MatchString(r.name) })
		}
	}
	return slices.DeleteFunc(selected, func(s section) bool { return len(s.listRowNames()) == 0 }), nil
}

// buildBinaries builds qfs and this program into the work directory, where the unprivileged user can execute them.
func (b *bench) buildBinaries() error {
	if _, err := os.Stat(pythonScript); err != nil {
		return errors.New("run this from the root of the repository")
	}
	if err := os.MkdirAll(b.getWorkPath("inputs"), 0o755); err != nil {
		return err
	}
	_, err := captureOutput(withEnv("CGO_ENABLED=0", exec.Command("go", "build", "-o", b.getWorkPath("bin")+"/", "./cmd/qfs", "./tests/bench")))
	return err
}

func (b *bench) getWorkPath(elements ...string) string {
	return filepath.Join(b.workDirectory, filepath.Join(elements...))
}

func (b *bench) newQFSCommand(args ...string) *exec.Cmd {
	return exec.Command(b.getWorkPath("bin", "qfs"), args...)
}

func (b *bench) newChildCommand(args ...string) *exec.Cmd {
	return exec.Command(b.getWorkPath("bin", "bench"), append([]string{"child"}, args...)...)
}
