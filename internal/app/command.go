package app

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	viewVariable = "QFS_VIEW"
	// signalExitBase plus a signal's number is the exit code of a process that it terminated.
	signalExitBase = 128
)

// placeholderPattern also matches a preceding JSON key, to recognize an empty JSON object.
var placeholderPattern = regexp.MustCompile(`(":\s*)?\{\}`)

// Command is a command line in which {} is a placeholder for the path of a view.
type Command struct {
	program   string
	arguments []string
	// defaultEnvironment contains assignments that the environment of qfs overrides.
	defaultEnvironment []string
}

// NewCommand returns an error if program is not an executable file or in PATH.
func NewCommand(program string, arguments []string) (Command, error) {
	_, err := exec.LookPath(program)
	return Command{program: program, arguments: arguments}, err
}

// runWithView runs the command and forwards signals to it. Like a shell, it
// returns 128+N if signal N terminates the command.
func (c Command) runWithView(viewPath string, signals <-chan os.Signal) (exitCode int, err error) {
	child := exec.Command(c.program, expandPlaceholders(c.arguments, viewPath)...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	child.Env = slices.Concat(c.defaultEnvironment, os.Environ(), []string{viewVariable + "=" + viewPath})
	child.SysProcAttr = newChildAttributes()
	if err := child.Start(); err != nil {
		return 0, err
	}
	waitResult := make(chan error, 1)
	go func() { waitResult <- child.Wait() }()
	for {
		select {
		case received := <-signals:
			if !isDeliveredByTerminal(received, child.Process.Pid) {
				_ = child.Process.Signal(received) // fails if the child has exited
			}
		case err := <-waitResult:
			if child.ProcessState == nil {
				return 0, fmt.Errorf("%s: %w", c.program, err)
			}
			if status, ok := child.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return signalExitBase + int(status.Signal()), nil
			}
			return child.ProcessState.ExitCode(), nil
		}
	}
}

func expandPlaceholders(arguments []string, viewPath string) []string {
	expanded := make([]string, len(arguments))
	for i, argument := range arguments {
		expanded[i] = placeholderPattern.ReplaceAllStringFunc(argument, func(match string) string {
			if match != "{}" {
				return match
			}
			return viewPath
		})
	}
	return expanded
}

// isDeliveredByTerminal reports whether the terminal also sends the signal to
// childPID. Forwarding it would be a second SIGINT, on which servers skip cleanup.
func isDeliveredByTerminal(received os.Signal, childPID int) bool {
	if received != syscall.SIGINT && received != syscall.SIGQUIT {
		return false
	}
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	foregroundGroup, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	childGroup, groupErr := unix.Getpgid(childPID)
	return err == nil && groupErr == nil && foregroundGroup == childGroup && foregroundGroup == unix.Getpgrp()
}
