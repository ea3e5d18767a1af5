package sandbox

import (
	"encoding/json"
	"net/http/httptest"
	"strings"
	"testing"

	"berth.dev/berth/tests/ec2sim"
)

func TestControlRefusesBadRequests(t *testing.T) {
	control := (&Sandbox{EC2: ec2sim.New(ec2sim.Config{}), Replicas: &Replicas{}}).control()
	for _, tc := range []struct {
		route, body string
		status      int
		want        string
	}{
		{"POST /replicas", ``, 400, "must be a JSON object"},
		{"POST /replicas", `null`, 400, "must be a JSON object"},
		{"POST /replicas", `{`, 400, "bad JSON"},
		{"POST /replicas", `{}`, 400, `"running" is required`},
		{"POST /replicas", `{"running": "2"}`, 400, `"running" cannot be string`},
		{"POST /replicas", `{"running": -1}`, 400, "from 0 to 16"},
		{"POST /replicas", `{"count": 1}`, 400, `unknown field "count"`},
		{"POST /replicas", `{"running": 0} {}`, 400, "nothing after it"},
		{"POST /replicas", `{"running": 0` + strings.Repeat(" ", maxBody) + `}`, 400, "over the limit"},
		{"POST /replicas", "\ufeff{\"running\": 0}\r\n", 200, ""},
		{"POST /replicas/pause-leader", `{"duration": 5}`, 400, `such as "1.5s"`},
		{"POST /replicas/pause-leader", `{}`, 400, "duration is 0s"},
		{"POST /replicas/pause-leader", `{"duration": "1s"}`, 400, "no replica is running"},
		{"POST /ec2/faults", `{"action": "Nonsense", "code": "InternalError"}`, 400, "Nonsense"},
		{"POST /ec2/faults", `{"action": "*", "code": "InternalError", "count": 5, "afterEffect": true}`, 200, ""},
		{"POST /ec2/settings", `{"readLag": "-1s"}`, 400, "not a duration"},
		{"POST /ec2/settings", `{"eniQuota": -1}`, 400, "eniQuota"},
		{"POST /nodes", `{"name": "No Such"}`, 400, "RFC 1123"},
		{"GET /nowhere", ``, 404, "no route GET /nowhere"},
		{"PUT /check", ``, 405, "no route PUT /check"},
	} {
		method, path, _ := strings.Cut(tc.route, " ")
		w := httptest.NewRecorder()
		control.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, path, strings.NewReader(tc.body)))
		var got errorReply
		if err := json.Unmarshal(w.Body.Bytes(), &got); err != nil || w.Code != tc.status || !strings.Contains(got.Error, tc.want) {
			t.Errorf("%s %.40q = %d %s, want %d with %q", tc.route, tc.body, w.Code, w.Body, tc.status, tc.want)
		}
	}
}
