package patch_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"spindle/internal/assert"
	"spindle/plugins/exec/patch"
	"spindle/sdk/sdktest"
	"spindle/sdk/services"
)

func TestEditPlan_EqualsReplaceAllWithEitherLineEnding(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	generateText := func(length int) (text string) {
		for range length {
			text += []string{"a", "b", "é", "\n"}[random.IntN(4)]
		}
		return text
	}
	dir, home := createTree(t, nil), t.TempDir()
	for range 60 {
		oldText, newText := generateText(1+random.IntN(3)), "x"+generateText(random.IntN(3))
		before := generateText(10) + oldText + generateText(10) + "\n"
		toFileFormat := strings.NewReplacer("\n", []string{"\n", "\r\n"}[random.IntN(2)]).Replace
		sdktest.WriteFile(t, dir+"/f", toFileFormat(before))
		edit := services.FileEdit{Path: "f", OldText: oldText, NewText: newText, ReplaceAll: true}
		plan, err := patch.NewEditPlan(edit, dir, patch.Local{})
		assert.NoError(t, err)
		assert.NoError(t, plan.Apply(home, services.PatchParams{}))
		assert.Equal(t, "content", sdktest.ReadFile(t, dir+"/f"), toFileFormat(strings.ReplaceAll(before, oldText, newText)))
	}
}
