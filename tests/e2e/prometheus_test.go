package e2e_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"

	"berth.dev/berth/certs"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/internal/process"
)

const monitoringDir = "../../manifests/monitoring/"

// startPrometheus scrapes as docs/observability.md says to. It returns the server's URL, or
// nothing if Prometheus is not installed.
func startPrometheus(s *e2e.Scene, scraper metricsReader) string {
	program, err := exec.LookPath("prometheus")
	if err != nil {
		return ""
	}
	dir := s.TempDir()
	config := fmt.Appendf(nil, `scrape_configs:
  - job_name: berth
    scrape_interval: 1s
    scheme: https
    authorization: {credentials: %s}
    tls_config: {server_name: %s, ca_file: ca.crt}
    static_configs: [{targets: [%q]}]`, scraper.token, certs.ServiceHost, scraper.address)
	s.Must(errors.Join(os.WriteFile(filepath.Join(dir, "config.yaml"), config, 0o600), os.WriteFile(filepath.Join(dir, "ca.crt"), scraper.ca, 0o600)))

	var ports process.Ports
	s.Cleanup(ports.Release)
	address, err := ports.Reserve()
	s.Must(err)
	server, err := process.Start(process.Spec{Path: program, Log: filepath.Join(s.Dir, "logs", "prometheus.log"), Args: []string{
		"--config.file=" + filepath.Join(dir, "config.yaml"), "--storage.tsdb.path=" + filepath.Join(dir, "data"), "--web.listen-address=" + address.String(),
	}})
	s.Must(err)
	s.Cleanup(server.Kill)
	return "http://" + address.String()
}

func checkMonitoring(s *e2e.Scene, prometheus string, scraper metricsReader) {
	panels, alerts := monitoringQueries(s)
	_, page, err := scraper.get("/metrics")
	s.Must(err)
	// A query with a default, or an alert that is quiet, would hide a misspelt name.
	for _, name := range regexp.MustCompile(`\b(berth|workqueue|process)_\w+`).FindAllString(fmt.Sprint(panels, alerts), -1) {
		if !strings.Contains(page, "\n"+name+"{") && !strings.Contains(page, "\n"+name+" ") {
			s.Errorf("Berth has no metric %s", name)
		}
	}
	if prometheus == "" {
		s.Skip("Prometheus is not on PATH: run make tools, then make test")
	}
	for _, query := range panels {
		s.Eventually("data for "+query, func() error {
			series, err := promQuery(prometheus, strings.ReplaceAll(query, "$__rate_interval", "1m"))
			return errors.Join(err, e2e.Equal(series > 0, true))
		})
	}
	var met []string
	for name, query := range alerts {
		series, err := promQuery(prometheus, query)
		s.Must(err)
		if series > 0 {
			met = append(met, name)
		}
	}
	if text := fmt.Sprint(met); !strings.Contains(text, "BerthSettingIgnored") || regexp.MustCompile("Down|NoLeader|Certificate|Backlog").MatchString(text) {
		s.Errorf("the conditions of %s are met", text)
	}
}

func monitoringQueries(s *e2e.Scene) (panels []string, alerts map[string]string) {
	var files struct {
		Panels []struct{ Targets []struct{ Expr string } }
		Groups []struct {
			Rules []struct{ Alert, Expr string }
		}
	}
	for _, name := range []string{"dashboard.json", "alerts.yaml"} {
		text, err := os.ReadFile(monitoringDir + name)
		s.Must(errors.Join(err, yaml.Unmarshal(text, &files)))
	}
	for _, panel := range files.Panels {
		for _, target := range panel.Targets {
			panels = append(panels, target.Expr)
		}
	}
	alerts = map[string]string{}
	for _, rule := range files.Groups[0].Rules {
		alerts[rule.Alert] = rule.Expr
	}
	s.Must(e2e.Equal(len(panels) > 0, true))
	return panels, alerts
}

func promQuery(prometheus, query string) (series int, err error) {
	response, err := http.PostForm(prometheus+"/api/v1/query", url.Values{"query": {query}})
	if err != nil {
		return 0, err
	}
	var answer struct {
		Error string
		Data  struct{ Result []json.RawMessage }
	}
	err = errors.Join(json.NewDecoder(response.Body).Decode(&answer), response.Body.Close())
	return len(answer.Data.Result), errors.Join(err, e2e.Equal(answer.Error, ""))
}
