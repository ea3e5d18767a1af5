// Package bench measures Berth against baselines taken in the same run. "make bench" runs it,
// and docs/performance.md gives the method and the results.
package bench
