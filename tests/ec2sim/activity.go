package ec2sim

import "time"

// longestSilence is the gap between calls after which a caller counts as having been away.
const longestSilence = 3 * time.Minute

// Spell is a stretch of time.
type Spell struct{ From, To time.Time }

// Unhindered returns the latest spell in which an access key kept calling and met no fault,
// throttling or denial. It tells a caller that left something behind from one that had no chance.
func (s *Sim) Unhindered(accessKeyID string) Spell {
	defer s.lock()()
	return s.spells[accessKeyID]
}

func (s *Sim) noteCall(caller string, hindered bool) {
	spell, now := s.spells[caller], s.actor.now
	if hindered || now.Sub(spell.To) > longestSilence {
		spell.From = now
	}
	spell.To = now
	s.spells[caller] = spell
}
