package settings

import (
	"strings"
	"testing"
	"unicode"
)

// Whatever the CNI's ConfigMap holds, under either spelling of a key, the cooldown is safe and a Windows pool is possible.
func FuzzCNI(f *testing.F) {
	f.Add("", "", "", "", "", "")
	f.Add("true", "0", "windows-", "0", "-1", "2")
	f.Add("yes", "9223372037", "", " 3\n", "1e3", "\x1b")
	f.Fuzz(func(t *testing.T, prefixes, cooldown, spelling, warm, minimum, warmPrefixes string) {
		s, problems := Parse(nil, map[string]string{
			prefixesKey: prefixes, cooldownKey: cooldown,
			spelling + warmIPsKey: warm, spelling + minimumIPsKey: minimum, spelling + warmPrefixesKey: warmPrefixes,
		}, nil)
		w := s.Windows
		if s.ENICooldown < safeCooldown || min(w.WarmIPs, w.MinimumIPs, w.WarmPrefixes) < 0 || max(w.WarmIPs, w.MinimumIPs, w.WarmPrefixes) > maxCount ||
			!w.Prefixes && (w.WarmIPs < 1 || w.WarmPrefixes > 0) {
			t.Errorf("out of range: %+v", s)
		}
		for _, problem := range problems {
			if line := problem.String(); len(line) > 1024 || strings.ContainsFunc(line, unicode.IsControl) {
				t.Errorf("unfit for an event: %q", line)
			}
		}
	})
}
