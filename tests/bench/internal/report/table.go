// Package report is the benchmark's arithmetic, table and plot. It does no I/O.
package report

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// Row is one line of the table. One with no Target is there for comparison.
type Row struct {
	Work, Target, Measured string
	Met                    bool
}

// Table gathers rows under their names. The zero value is empty, and safe for concurrent use.
type Table struct {
	mu   sync.Mutex
	rows map[string][]Row
}

// Add puts a row after the others of its name.
func (t *Table) Add(name string, row Row) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rows == nil {
		t.rows = map[string][]Row{}
	}
	t.rows[name] = append(t.rows[name], row)
}

// Markdown returns the table, with the names in the given order.
func (t *Table) Markdown(order []string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	text.WriteString("| Row | Work | Target | Measured | Met |\n|---|---|---|---|---|\n")
	for _, name := range order {
		for _, row := range t.rows[name] {
			verdict := "**no**"
			if row.Target == "" {
				verdict = ""
			} else if row.Met {
				verdict = "yes"
			}
			fmt.Fprintf(&text, "| `%s` | %s | %s | %s | %s |\n", name, row.Work, row.Target, row.Measured, verdict)
		}
	}
	return text.String()
}

// Choose reads a list of names, parted by commas or spaces. An empty one chooses all.
func Choose(list string, known []string) ([]string, error) {
	names := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no row %q: choose from %s", name, strings.Join(known, ", "))
		}
	}
	if len(names) == 0 {
		return known, nil
	}
	return names, nil
}
