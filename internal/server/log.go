package server

import (
	"io"
	"log/slog"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// MaxVerbosity stops short of the levels at which client-go logs bodies, the CA's key among them.
const MaxVerbosity = 6

// SetUpLogs sends the whole process's logs to w as JSON lines.
func SetUpLogs(w io.Writer, verbosity int) {
	handler := slog.NewJSONHandler(w, &slog.HandlerOptions{Level: slog.Level(-min(max(verbosity, 0), MaxVerbosity))})
	slog.SetDefault(slog.New(handler))
	log.SetLogger(logr.FromSlogHandler(handler))
	klog.SetLogger(logr.FromSlogHandler(handler))
}
