package fs

import (
	"bytes"
	"log"
)

// abortedReadMessage is go-fuse's message for a reply to a read that the kernel has
// aborted. An unmount aborts the pending read-ahead, which no reader is waiting for.
const abortedReadMessage = "err: 2=no such file or directory. opcode: READ\n"

// fuseLogWriter forwards go-fuse's other messages to a logger.
type fuseLogWriter struct{ logger *log.Logger }

func (w fuseLogWriter) Write(message []byte) (int, error) {
	if !bytes.HasSuffix(message, []byte(abortedReadMessage)) {
		w.logger.Print(string(message))
	}
	return len(message), nil
}
