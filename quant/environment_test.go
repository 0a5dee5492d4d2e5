package quant

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// printKernelsArgument makes the test binary print the name of its active kernel
// set and exit.
const printKernelsArgument = "print-active-kernels"

// The kernel set is selected during package initialization, so each case needs a
// new process.
func TestTheEnvironmentCapsTheInstructionSet(t *testing.T) {
	executable, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	fastest := allSets[len(allSets)-1].name
	// No supported set is faster than avx512, so that cap never lowers the selection.
	expectedByValue := map[string]string{"": fastest, "unknown": fastest, "avx512": fastest}
	for _, set := range allSets {
		expectedByValue[set.name] = set.name
	}
	for value, expected := range expectedByValue {
		command := exec.CommandContext(t.Context(), executable, printKernelsArgument)
		command.Env = append(os.Environ(), "QFS_KERNELS="+value)
		output, err := command.Output()
		if actual := strings.TrimSpace(string(output)); err != nil || actual != expected {
			t.Errorf("QFS_KERNELS=%s selected %q (error: %v), expected %q", value, actual, err, expected)
		}
	}
}

func printKernelsAndExitIfRequested() {
	if slices.Contains(os.Args[1:], printKernelsArgument) {
		fmt.Println(activeKernels.name)
		os.Exit(0)
	}
}
