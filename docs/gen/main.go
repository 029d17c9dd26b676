// Command gen writes docs/compatibility.md from the method table and from the
// sections in docs/differences.
package main

//go:generate go run .

import (
	_ "embed"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"spindle/sdk/protocol"
)

//go:embed compatibility.md.tmpl
var layout string

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "gen:", err)
		os.Exit(1)
	}
}

func run() error {
	files, err := filepath.Glob("../differences/*.md")
	if err != nil {
		return err
	}
	var differences []string
	for _, file := range files {
		rows, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		differences = append(differences, strings.TrimSpace(string(rows)))
	}

	byOwner := map[string][]string{}
	for _, row := range protocol.Table {
		byOwner[row.Owner] = append(byOwner[row.Owner], "`"+row.Name+"`")
	}
	later, signedOut := byOwner[protocol.OwnerLater], byOwner[protocol.OwnerSignedOut]
	delete(byOwner, protocol.OwnerLater)
	delete(byOwner, protocol.OwnerSignedOut)
	var served []string
	for _, owner := range slices.Sorted(maps.Keys(byOwner)) {
		served = append(served, fmt.Sprintf("| %s | %s |", owner, strings.Join(byOwner[owner], ", ")))
	}

	page := strings.NewReplacer(
		"$VERSION", protocol.Version,
		"$DIFFERENCES", strings.Join(differences, "\n\n"),
		"$SERVED_COUNT", fmt.Sprint(len(protocol.Table)-len(later)-len(signedOut)), "$SERVED", strings.Join(served, "\n"),
		"$SIGNED_OUT_COUNT", fmt.Sprint(len(signedOut)), "$SIGNED_OUT", strings.Join(signedOut, ", "),
		"$LATER_COUNT", fmt.Sprint(len(later)), "$LATER", strings.Join(later, ", "),
	).Replace(layout)
	return os.WriteFile("../compatibility.md", []byte(page), 0o644)
}
