package allocator

import "time"

// minDoubt is the least time for which EC2 must disagree with the ledger, however often it is asked.
const minDoubt = 10 * time.Second

// Doubts keeps a sweep from acting on the word of one Describe, which may lag
// any write. The zero value is ready to use, by one goroutine at a time.
type Doubts struct {
	// last and current map each finding to when it was first made.
	last, current map[string]time.Time
}

// Confirmed notes a finding, and reports whether earlier sweeps have been making it too.
func (d *Doubts) Confirmed(finding string) bool {
	first, again := d.last[finding]
	if !again {
		first = time.Now()
	}
	if d.current == nil {
		d.current = map[string]time.Time{}
	}
	d.current[finding] = first
	return again && time.Since(first) >= minDoubt
}

// Turn ends a sweep. Findings that it did not repeat are forgotten.
func (d *Doubts) Turn() { d.last, d.current = d.current, nil }
