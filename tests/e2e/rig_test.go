package e2e_test

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"berth.dev/berth/tests/ec2sim"
	"berth.dev/berth/tests/internal/e2e"
	"berth.dev/berth/tests/sandbox"
)

// rig is a cluster whose replicas reach EC2 and the API server through traps.
// Unlike the simulator's faults, a trap can pick one scene's calls and can hold a call open.
type rig struct {
	*e2e.Cluster
	ec2 atomic.Pointer[ec2sim.Sim]

	mu    sync.Mutex
	traps []*trap
}

// wireCall is a request of Berth's.
type wireCall struct {
	// action is EC2's name for it, or else a method and a path.
	action string
	// eni is the interface that an EC2 call is about. For a create, only the subnet and type are set.
	eni  ec2sim.ENI
	form url.Values
	body string
}

// trap decides the fate of the calls that match.
type trap struct {
	match func(wireCall) bool
	fate  fate
	// times limits how often it springs. Zero is until it is lifted.
	times int32

	sprung atomic.Int32
	lifted chan struct{}
	lift   func()
}

// exchange is one trapped call. A fate calls spring when it has done its harm.
type exchange struct {
	http.ResponseWriter
	request *http.Request
	next    http.Handler
	trap    *trap
}

type fate func(exchange)

func (x exchange) spring() { x.trap.sprung.Add(1) }

func (x exchange) pass() { x.next.ServeHTTP(x.ResponseWriter, x.request) }

func (x exchange) await() {
	select {
	case <-x.trap.lifted:
	case <-x.request.Context().Done():
	}
}

// apply lets the call through, and keeps the reply back if it is a success.
func (x exchange) apply() (reply *httptest.ResponseRecorder, ok bool) {
	reply = httptest.NewRecorder()
	x.next.ServeHTTP(reply, x.request)
	if reply.Code >= http.StatusBadRequest {
		x.deliver(reply)
	}
	return reply, reply.Code < http.StatusBadRequest
}

func (x exchange) deliver(reply *httptest.ResponseRecorder) {
	maps.Copy(x.Header(), reply.Header())
	x.WriteHeader(reply.Code)
	_, _ = x.Write(reply.Body.Bytes())
}

// answers fails a call with one of EC2's errors. The API server's clients go by the status alone.
func answers(status int, code string) fate {
	return func(x exchange) {
		x.spring()
		x.WriteHeader(status)
		_, _ = fmt.Fprintf(x, "<Response><Errors><Error><Code>%s</Code><Message>trapped</Message></Error></Errors></Response>", code)
	}
}

var callFails = answers(http.StatusInternalServerError, "InternalError")

func replyIsLost(x exchange) {
	if _, ok := x.apply(); ok {
		x.spring()
		panic(http.ErrAbortHandler)
	}
}

func hangsUnsent(x exchange) {
	x.spring()
	x.await()
	panic(http.ErrAbortHandler)
}

func hangsApplied(x exchange) {
	if _, ok := x.apply(); ok {
		hangsUnsent(x)
	}
}

func callIsDelayed(x exchange) {
	x.spring()
	x.await()
	x.pass()
}

func replyIsDelayed(x exchange) {
	if reply, ok := x.apply(); ok {
		x.spring()
		x.await()
		x.deliver(reply)
	}
}

func startRig(t *testing.T, settings map[string]string) *rig {
	t.Helper()
	r := &rig{}
	cloud := httptest.NewServer(http.HandlerFunc(r.serveEC2))
	t.Cleanup(cloud.Close)
	r.Cluster = e2e.Start(t, func(o *sandbox.Options) {
		maps.Copy(o.Settings, settings)
		o.Env = append(o.Env, "AWS_ENDPOINT_URL_EC2="+cloud.URL)
		o.ServeFlags = append(o.ServeFlags, "--sweep-interval=1s", "--workers=64", "--kubeconfig="+r.frontAPIServer(t, o))
	})
	r.ec2.Store(r.EC2)
	return r
}

// frontAPIServer returns a kubeconfig that leads through the traps, with the replicas' own identity.
func (r *rig) frontAPIServer(t *testing.T, o *sandbox.Options) string {
	t.Helper()
	upstream := sync.OnceValues(func() (http.Handler, error) {
		config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(o.Dir, "berth.kubeconfig"))
		if err != nil {
			return nil, err
		}
		target, err := url.Parse(config.Host)
		if err != nil {
			return nil, err
		}
		transport, err := rest.TransportFor(config)
		return &httputil.ReverseProxy{
			Rewrite: func(p *httputil.ProxyRequest) { p.SetURL(target) }, Transport: transport, FlushInterval: -1,
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
			ErrorLog:     log.New(io.Discard, "", 0),
		}, err
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		next, err := upstream()
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		body, _ := io.ReadAll(req.Body) // a cut-off body is for the API server to refuse
		req.Body = io.NopCloser(bytes.NewReader(body))
		r.route(wireCall{action: req.Method + " " + req.URL.Path, form: req.URL.Query(), body: string(body)}, w, req, next)
	}))
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	config := fmt.Sprintf(`{"current-context":"c","contexts":[{"name":"c","context":{"cluster":"c"}}],"clusters":[{"name":"c","cluster":{"server":%q}}]}`, server.URL)
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func (r *rig) serveEC2(w http.ResponseWriter, req *http.Request) {
	sim := r.ec2.Load()
	if sim == nil || req.ParseForm() != nil {
		http.Error(w, "the sandbox is starting", http.StatusServiceUnavailable)
		return
	}
	form := req.Form
	c := wireCall{action: form.Get("Action"), form: form, eni: ec2sim.ENI{SubnetID: form.Get("SubnetId"), Trunk: form.Get("InterfaceType") == "trunk"}}
	if id := form.Get("NetworkInterfaceId") + form.Get("BranchInterfaceId") + form.Get("ResourceId.1"); id != "" {
		c.eni, _ = sim.ENI(id)
	} else if id := form.Get("AssociationId") + form.Get("AttachmentId"); id != "" {
		for _, eni := range sim.ENIs() {
			if eni.Association.ID == id || eni.Attachment.ID == id {
				c.eni = eni
			}
		}
	}
	r.route(c, w, req, sim)
}

func (r *rig) route(c wireCall, w http.ResponseWriter, req *http.Request, next http.Handler) {
	r.mu.Lock()
	i := slices.IndexFunc(r.traps, func(t *trap) bool { return (t.times == 0 || t.sprung.Load() < t.times) && t.match(c) })
	x := exchange{ResponseWriter: w, request: req, next: next}
	if i >= 0 {
		x.trap = r.traps[i]
	}
	r.mu.Unlock()
	if x.trap == nil {
		x.pass()
	} else {
		x.trap.fate(x)
	}
}

// set adds a trap, which is lifted at the end of the test if not before.
func (r *rig) set(tb testing.TB, times int32, f fate, match func(wireCall) bool) *trap {
	tb.Helper()
	t := &trap{match: match, fate: f, times: times, lifted: make(chan struct{})}
	t.lift = sync.OnceFunc(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.traps = slices.DeleteFunc(r.traps, func(other *trap) bool { return other == t })
		close(t.lifted)
	})
	tb.Cleanup(t.lift)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.traps = append(r.traps, t)
	return t
}

// anyCall matches the calls of every scene whose action starts with the prefix.
func anyCall(prefix string) func(wireCall) bool {
	return func(c wireCall) bool { return strings.HasPrefix(c.action, prefix) }
}
