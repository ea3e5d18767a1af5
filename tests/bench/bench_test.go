package bench

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"berth.dev/berth/tests/bench/internal/report"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// rows are the names that -rows takes, in the table's order.
var rows = []string{
	"start", "cni", "packets", "bind", "other", "policies", "webhook", "cold", "cold-shared", "lanes", "booked", "warm", "churn", "windows",
	"idle", "memory", "scale", "released", "scale-shared", "commands", "tiers", "soak",
}

var (
	chosen  = flag.String("rows", "", "rows to measure, comma-separated; all but soak if empty: "+strings.Join(rows, ", "))
	small   = flag.Bool("small", false, "use a tenth of every size, to try the benchmark itself")
	profile = flag.Bool("profile", false, "save CPU and heap profiles, which slows things a little")
	out     = flag.String("out", "../../bin/bench", "folder for the table, the plot and the profiles")

	table report.Table
	began = time.Now()
)

func TestMain(m *testing.M) {
	if len(os.Args) == 4 && os.Args[1] == writerCommand {
		panic(serveWriter(os.Args[2], os.Args[3]))
	}
	os.Exit(e2e.Main(m))
}

// BenchmarkBerth fails on a broken invariant or a crash. A missed target is a result.
func BenchmarkBerth(b *testing.B) {
	if _, err := report.Choose(*chosen, rows); err != nil {
		b.Fatalf("-rows: %v", err)
	}
	if err := os.MkdirAll(*out, 0o750); err != nil {
		b.Fatalf("-out: %v", err)
	}
	e2e.Patience = max(e2e.Patience, 3*time.Minute)
	b.Run("few-nodes", fewNodes)
	b.Run("cold-shared", coldShared)
	b.Run("many-nodes", manyNodes)
	b.Run("lanes", laneCosts)
	b.Run("real-nodes", realNodes)
	b.Run("fed", fed)
	b.Run("explain", explainFiles)
	b.Run("fed-shared", fedShared)
	if *chosen != "" {
		b.Run("soak", soak)
	}
	addIdleRow()

	text := table.Markdown(rows)
	if *small {
		text = "At a tenth of every size, so no verdict counts.\n\n" + text
	}
	fmt.Printf("\n%s\n%s, in %s. EC2 was simulated.\n\n", text, hardware(), time.Since(began).Round(time.Second))
	save(b, "results.md", []byte(text))
}

// fewNodes runs the rows that wait for EC2 side by side, and then those that need the CPU to themselves.
func fewNodes(b *testing.B) {
	var (
		waiting sync.WaitGroup
		others  []*e2e.Cluster
	)
	defer waiting.Wait()
	if wanted("churn") {
		steady, irregular := start(b), start(b)
		others = append(others, steady, irregular)
		waiting.Go(func() { churn(steady.Scene(b)) })
		waiting.Go(func() { irregularChurn(irregular.Scene(b)) })
	}
	if !wanted("idle", "memory", "cold", "warm", "booked", "windows", "tiers") {
		return
	}
	c := start(b)
	s := withNodes(c.Scene(b), batchNodes, sandbox.Node{})
	s.Policy("web", s.Groups(0))
	if wanted("idle", "memory") {
		smallIdle(s)
	}
	var bookings []*e2e.Scene
	if wanted("cold", "warm") {
		cold(s)
	}
	for i := 0; wanted("booked") && i < bookedRounds; i++ {
		bookings = append(bookings, book(c.Scene(b)))
	}
	waiting.Wait()
	for _, other := range others {
		s.Must(other.Replicas.Scale(s.Ctx, 0))
	}
	if wanted("warm") {
		warm(s)
	}
	if wanted("booked") {
		booked(bookings)
	}
	if wanted("windows") {
		windows(c.Scene(b))
	}
	if wanted("tiers") {
		tiers(c.Scene(b))
	}
}

func wanted(names ...string) bool {
	selected, _ := report.Choose(*chosen, rows)
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(selected, name) })
}

// sized is a count or a duration, or a tenth of it under -small.
func sized[T int | time.Duration](full T) T {
	if *small {
		return max(full/10, 1)
	}
	return full
}

func progress(format string, args ...any) {
	fmt.Printf("%4.0fs  %s\n", time.Since(began).Seconds(), fmt.Sprintf(format, args...))
}

func record(name string, row report.Row) {
	if wanted(name) {
		progress("%s: %s", row.Work, row.Measured)
		table.Add(name, row)
	}
}

func save(tb testing.TB, name string, content []byte) {
	if err := os.WriteFile(filepath.Join(*out, name), content, 0o600); err != nil {
		tb.Error(err)
	}
}
