package loop

import (
	"math/rand/v2"
	"testing"

	"spindle/internal/assert"
)

func TestPlanSplitter_IndependentOfDeltaBoundaries(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	fragments := []string{planOpeningTag, planClosingTag, "\n", "\n", "\r\n", " ", "text", "<", "<proposed"}
	for range 5000 {
		text := ""
		for range random.IntN(12) {
			text += fragments[random.IntN(len(fragments))]
		}
		var prose, plan string
		splitter := planSplitter{onProse: func(delta string) { prose += delta }, onPlan: func(delta string) { plan += delta }}
		for rest := text; rest != ""; {
			length := 1 + random.IntN(min(len(rest), 9))
			splitter.write(rest[:length])
			rest = rest[length:]
		}
		splitter.flush()
		expectedProse, expectedPlan := splitPlan(text)
		assert.Equal(t, "prose of "+text, prose, expectedProse)
		assert.Equal(t, "plan of "+text, plan, expectedPlan)
	}
}
