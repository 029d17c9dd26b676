package main

import (
	"embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"spindle"
)

const pluginNamePattern = `^[a-z][a-z0-9_-]{0,40}$`

//go:embed scaffold
var scaffoldFiles embed.FS

func newScaffoldCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "new DIR", Short: "Write a Go module with a working plugin and its test", Args: cobra.ExactArgs(1)}
	sdkFlag := cmd.Flags().String("sdk", "", "Spindle's source `directory` (default: the one that built this binary)")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		source, err := findSource(*sdkFlag)
		if err != nil {
			return err
		}
		dir, err := filepath.Abs(args[0])
		if err != nil {
			return err
		}
		return writeScaffold(dir, source)
	}
	return cmd
}

func findSource(sdkFlag string) (string, error) {
	source := sdkFlag
	if _, file, _, _ := runtime.Caller(0); sdkFlag == "" && filepath.IsAbs(file) {
		source = filepath.Join(file, "..", "..", "..")
	}
	if _, err := os.Stat(filepath.Join(source, "sdk", "serve.go")); err != nil || source == "" {
		return "", errors.New("cannot find Spindle's source, which a plugin builds against; pass a clone of it as --sdk DIR")
	}
	return filepath.Abs(source)
}

func writeScaffold(dir, source string) error {
	name := strings.ToLower(filepath.Base(dir))
	if !regexp.MustCompile(pluginNamePattern).MatchString(name) || bundled[name] != nil || name == "spindle" {
		return fmt.Errorf("invalid plugin name %q (from DIR): must match `%s` and differ from \"spindle\" and the bundled plugins' names",
			name, pluginNamePattern)
	}
	if entries, _ := os.ReadDir(dir); len(entries) > 0 {
		return fmt.Errorf("%s is not empty", dir)
	}
	goSum, err := os.ReadFile(filepath.Join(source, "go.sum"))
	if err != nil {
		return err
	}
	files := map[string][]byte{
		"go.sum":      goSum,
		"config.yaml": fmt.Appendf([]byte(spindle.DefaultConfig), "  %s: {command: [./%[1]s]}\n", name),
	}
	for _, file := range []string{"go.mod", "main.go", "main_test.go"} {
		text, err := scaffoldFiles.ReadFile("scaffold/" + file + ".tmpl")
		if err != nil {
			return err
		}
		files[file] = []byte(strings.NewReplacer("{{.Name}}", name, "{{.SDK}}", fmt.Sprintf("%q", source)).Replace(string(text)))
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for file, content := range files {
		if err := os.WriteFile(filepath.Join(dir, file), content, 0o644); err != nil {
			return err
		}
	}

	// go list adds the SDK's dependencies to go.mod, at the versions that the SDK requires.
	goList := exec.Command("go", "list", "-mod=mod", "-deps", "-test", ".")
	goList.Dir, goList.Stderr = dir, os.Stderr
	if err := goList.Run(); err != nil {
		return fmt.Errorf("wrote %s, but could not complete its go.mod; run `go mod tidy` there: %w", dir, err)
	}
	fmt.Printf(scaffoldNextSteps, dir, name)
	return nil
}

const scaffoldNextSteps = `Wrote %s. In that directory:

  go test
  go build
  spindle --host-config config.yaml call %s/greet '{"name":"world"}'
`
