package shared

import (
	"testing"

	"berth.dev/berth/allocator/ec2"
)

func TestPositionFor(t *testing.T) {
	a, b, own := ec2.Interface{ID: "a"}, ec2.Interface{ID: "b"}, ec2.Interface{ID: "own"}
	changing := ec2.Interface{ID: "c", Attachment: ec2.Attachment{Changing: true}}
	for name, c := range map[string]struct {
		shown []ec2.Interface
		want  position
	}{
		"a node with no shared ENI":      {nil, positionFree},
		"one position is left":           {[]ec2.Interface{changing}, positionFree},
		"an earlier call lost its reply": {[]ec2.Interface{a, own}, positionFree},
		"other ENIs have every position": {[]ec2.Interface{a, b}, positionTaken},
		"one of them may be detaching":   {[]ec2.Interface{a, changing}, positionUnsettled},
	} {
		if got := positionFor(own.ID, c.shown, 2); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
