package store

import (
	"regexp"
	"strings"
	"testing"

	"spindle/internal/assert"
)

func TestCopy_CoversEveryTable(t *testing.T) {
	t.Parallel()
	schema := ""
	for _, migration := range listMigrations() {
		schema += strings.ReplaceAll(migration.script, "CREATE TABLE erasures", "") // this table has no thread data
	}
	expected, actual := []string{}, []string{"migrations"}
	for _, created := range regexp.MustCompile(`CREATE TABLE (\w+)`).FindAllStringSubmatch(schema, -1) {
		expected = append(expected, created[1])
	}
	for _, table := range listTables() {
		actual = append(actual, table.Name)
	}
	assert.Equal(t, "copied tables", actual, expected)
}
