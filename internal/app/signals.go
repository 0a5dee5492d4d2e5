package app

import (
	"os"
	"os/signal"
	"syscall"
)

var (
	stopSignals      = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP}
	forwardedSignals = append([]os.Signal{syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}, stopSignals...)
)

// catchSignals delivers signals to the returned channel, and discards SIGPIPE.
// Their default action would terminate the server and leave a stale mount.
func catchSignals(signals ...os.Signal) <-chan os.Signal {
	catchSIGPIPE()
	received := make(chan os.Signal, len(signals))
	for _, candidate := range signals {
		if candidate != syscall.SIGHUP || !signal.Ignored(candidate) { // nohup ignores SIGHUP
			signal.Notify(received, candidate)
		}
	}
	return received
}

// catchSIGPIPE does not use signal.Ignore, because child processes would inherit SIG_IGN.
func catchSIGPIPE() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
