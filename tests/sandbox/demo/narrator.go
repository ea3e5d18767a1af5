package demo

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

const width = 100

// narrator writes the demo's text.
type narrator struct {
	out  io.Writer
	bold bool
}

func newNarrator(out io.Writer) narrator {
	f, isFile := out.(*os.File)
	return narrator{out: out, bold: isFile && term.IsTerminal(int(f.Fd())) && os.Getenv("NO_COLOR") == ""}
}

func (n narrator) heading(text string) {
	if n.bold {
		text = "\x1b[1m" + text + "\x1b[0m"
	}
	_, _ = fmt.Fprintf(n.out, "\n%s\n", text)
}

func (n narrator) say(format string, args ...any) {
	_, _ = fmt.Fprintf(n.out, "   "+format+"\n", args...)
}

// quote wraps and indents a message from the cluster.
func (n narrator) quote(text string) {
	line := ""
	for word := range strings.FieldsSeq(text) {
		if line != "" && len(line)+len(word) > width-6 {
			n.say("|%s", line)
			line = ""
		}
		line += " " + word
	}
	n.say("|%s", line)
}
