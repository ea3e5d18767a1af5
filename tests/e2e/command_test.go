package e2e_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"berth.dev/berth/tests/internal/checker"
	"berth.dev/berth/tests/internal/e2e"
)

// shell runs berth as a user would, with nothing inherited.
type shell struct {
	testing.TB
	scene   *e2e.Scene
	program string
	env     []string
	stdin   string
}

func offlineShell(t testing.TB) shell {
	return shell{TB: t, program: e2e.Berth(t), env: []string{
		"HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true", "GORACE=halt_on_error=1 atexit_sleep_ms=0", "GOCOVERDIR=" + os.Getenv("GOCOVERDIR"),
	}}
}

// shellOf has access to the cluster, and none to AWS.
func shellOf(s *e2e.Scene) shell {
	sh := offlineShell(s).with("KUBECONFIG="+s.Info.Kubeconfig, "AWS_ENDPOINT_URL="+s.Info.EC2)
	sh.scene = s
	return sh
}

// withAWS uses Berth's key, so that the checker holds the command to the invariants too.
func (sh shell) withAWS() shell {
	return sh.with("AWS_ACCESS_KEY_ID="+checker.AccessKeyID, "AWS_SECRET_ACCESS_KEY=not-a-secret")
}

func (sh shell) with(env ...string) shell {
	sh.env = append(env, sh.env...)
	return sh
}

// command takes the arguments as one line, in which $NS is the scene's namespace.
func (sh shell) command(line string) *exec.Cmd {
	if sh.scene != nil {
		line = strings.ReplaceAll(line, "$NS", sh.scene.Namespace)
	}
	cmd := exec.CommandContext(sh.Context(), sh.program, strings.Fields(line)...)
	cmd.Env, cmd.Stdin = sh.env, strings.NewReader(sh.stdin)
	return cmd
}

// try objects unless the command ends with the code and says each of the texts, or, after a "!", does not.
func (sh shell) try(line string, code int, texts ...string) (string, error) {
	cmd := sh.command(line)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		return "", err
	}
	said, problem := stdout.String()+stderr.String(), e2e.Equal(cmd.ProcessState.ExitCode(), code)
	for _, text := range append(texts, "!\x1b") {
		if text, unwanted := strings.CutPrefix(text, "!"); strings.Contains(said, text) == unwanted {
			problem = errors.Join(problem, fmt.Errorf("%q: want it said: %t", text, !unwanted))
		}
	}
	if problem != nil {
		return "", fmt.Errorf("berth %s: %w\n%s", line, problem, said)
	}
	return stdout.String(), nil
}

func (sh shell) says(line string, code int, texts ...string) string {
	sh.Helper()
	out, err := sh.try(line, code, texts...)
	if err != nil {
		sh.Fatal(err)
	}
	sh.Logf("$ berth %s\n%s", line, out)
	return out
}

func (sh shell) comesToSay(line string, code int, texts ...string) {
	sh.Helper()
	var out string
	sh.scene.Eventually("berth "+line, func() (err error) {
		out, err = sh.try(line, code, texts...)
		return err
	})
	sh.Logf("$ berth %s\n%s", line, out)
}

func printed[T any](sh shell, line string, code int) (report T) {
	sh.Helper()
	if err := json.Unmarshal([]byte(sh.says(line+" -o json", code)), &report); err != nil {
		sh.Fatal(err)
	}
	return report
}

// follow starts a command. Until reads its output as far as a line with the text, and interrupt returns its exit code.
func (sh shell) follow(line string) (until func(text string), interrupt func() int) {
	sh.Helper()
	cmd := sh.command(line)
	out, err := cmd.StdoutPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		sh.Fatal(err)
	}
	lines := bufio.NewScanner(out)
	until = func(text string) {
		sh.Helper()
		defer time.AfterFunc(e2e.Patience, func() { _ = cmd.Process.Kill() }).Stop()
		for lines.Scan() {
			if strings.Contains(lines.Text(), text) {
				return
			}
		}
		sh.Fatalf("berth %s never said %q", line, text)
	}
	return until, func() int {
		_ = cmd.Process.Signal(os.Interrupt)
		for lines.Scan() {
			sh.Log(lines.Text())
		}
		_ = cmd.Wait() // The code tells.
		return cmd.ProcessState.ExitCode()
	}
}
