package daemon

import (
	"fmt"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// NotifySystemd sends READY=1. It is a no-op outside a service of Type=notify.
func NotifySystemd() error {
	if _, err := systemd.SdNotify(true, systemd.SdNotifyReady); err != nil {
		return fmt.Errorf("cannot notify systemd that the mount is ready: %w", err)
	}
	return nil
}
