package process

import (
	"os"
	"syscall"
)

// TryLock takes an exclusive lock on a file, which the kernel drops if this process ends. The
// error is syscall.EWOULDBLOCK when the lock is taken.
func TryLock(path string) (unlock func(), err error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		_ = f.Close()
		return nil, err
	}
	return func() { _ = f.Close() }, nil
}
