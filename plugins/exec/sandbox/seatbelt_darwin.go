package sandbox

import (
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"spindle/internal/fileio"
)

// sandboxExec is an absolute path, so that no program on PATH can replace it.
const sandboxExec = "/usr/bin/sandbox-exec"

var (
	//go:embed seatbelt_base.sb
	baseProfile string
	//go:embed seatbelt_network.sb
	networkProfile string
)

// escalatedProfile allows everything except access to another process's task port. The rules for denied paths follow it.
const escalatedProfile = "(allow default)\n(deny mach-priv-task-port)\n"

// RunIfHelper does nothing, since macOS uses sandbox-exec.
func RunIfHelper() {}

// RemoveStalePlaceholders does nothing, since a Seatbelt profile needs no placeholders.
func RemoveStalePlaceholders(Host) {}

// Diagnose describes which policies this machine can enforce.
func Diagnose() (string, error) {
	layout := newReadOnlyLayout()
	started, err := startSandboxed(layout, Command{
		Path: "/usr/bin/true", Argv: []string{"true"}, Dir: "/", Stdout: os.Stderr, Stderr: os.Stderr,
	})
	if err != nil {
		return "", err
	}
	code := started.Wait()
	if code != 0 {
		return "", newUnavailableError("%s exited with code %d", sandboxExec, code)
	}
	return "read-only and workspace-write, by Seatbelt", nil
}

func startSandboxed(layout *Layout, command Command) (Child, error) {
	if _, err := os.Stat(sandboxExec); err != nil {
		return Child{}, newUnavailableError("%v", err)
	}
	layout.adaptToMissingMounts()
	argv := append(seatbeltArguments(layout), "--", command.Path)
	command.Path, command.Argv = sandboxExec, append(argv, command.Argv[1:]...)
	command.Env = append(command.Env, "CODEX_SANDBOX=seatbelt")
	return startUnsandboxed(command)
}

// seatbeltArguments passes paths as parameters, so that none is read as code.
// In a profile the last rule that matches wins, so deeper paths come later.
func seatbeltArguments(layout *Layout) []string {
	argv := []string{sandboxExec}
	var profile strings.Builder
	rule := func(format, path string) {
		name := fmt.Sprint("P", len(argv))
		argv = append(argv, "-D"+name+"="+path)
		fmt.Fprintf(&profile, format+"\n", `(param "`+name+`")`)
	}
	profile.WriteString("(version 1)\n(deny default)\n")
	switch {
	case layout.Escalated:
		profile.WriteString(escalatedProfile)
	case layout.Network:
		profile.WriteString(networkProfile)
	}
	if len(layout.UnixSockets) > 0 {
		profile.WriteString("(allow system-socket (socket-domain AF_UNIX))\n")
	}
	for _, path := range layout.UnixSockets {
		rule("(allow network-outbound (remote unix-socket (subpath %s)))", path)
	}
	for _, port := range layout.ClosedPorts {
		fmt.Fprintf(&profile, "(deny network-outbound (remote tcp \"localhost:%d\"))\n", port)
	}
	for _, path := range layout.listPaths() {
		switch layout.Rules[path] {
		case Write:
			rule("(allow file-read* file-write* (subpath %[1]s)) "+
				"(deny file-write-unlink (require-all (literal %[1]s) (vnode-type DIRECTORY)))", path)
		case Read:
			rule("(allow file-read* (subpath %[1]s)) (deny file-write* (subpath %[1]s))", path)
		case Deny:
			rule("(deny file-read* file-write* network-outbound (subpath %s))", path)
		}
	}
	for _, secret := range layout.credentials { // their backups, and writes in progress
		rule("(deny file-read* (prefix %s))", secret)
		rule("(deny file-read* (prefix %s))", filepath.Dir(secret)+"/."+filepath.Base(secret))
		rule("(deny file-read* (prefix %s))", filepath.Dir(secret)+"/"+fileio.TemporaryPrefix)
	}
	for _, pinnedDir := range layout.listPinnedDirs() {
		rule("(deny file-write-unlink (literal %s))", pinnedDir)
	}
	return append(argv, "-p", profile.String()+baseProfile)
}
