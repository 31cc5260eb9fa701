package rules_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chapd/chapd/coordinator/rules"
)

func TestGroupsTogetherHaveALimit(t *testing.T) {
	var members []string
	for i := range 1000 {
		members = append(members, fmt.Sprintf(`"human:%0244d"`, i))
	}
	fill := func(group int) string {
		return fmt.Sprintf(`OP workspace.set_group group:"g%d", members:[%s]`, group, strings.Join(members, ","))
	}
	w := newWorld(t)
	w.head.Workspace.Rules = rules.Version
	w.play(team(""))
	for group := range 16 {
		w.play(fill(group))
	}
	w.play(fill(16) + " -> -32602 4 MiB")
	w.play(`OP workspace.set_group group:"g0", members:[]`)
	w.play(fill(16) + " -> size:1000")
}

func TestGroups(t *testing.T) {
	const asked = plainTask + `A review.request task_id:$task, artefact:$draft, to:"group:finance", rule:"quorum:2"` + "\n"
	scripts{
		"are set by an admin": `R2 workspace.set_group group:"g", members:[$R2] -> -32011
			R1 workspace.set_group group:"g", members:["bob"] -> -32602 not a participant
			R1 workspace.set_group group:"group:", members:[] -> -32602 must be a name
			R1 workspace.set_group group:"g", members:null -> -32602 must be a list
			OP workspace.set_group group:"group:g", members:[$X,$X] -> group:"group:g", size:1 [logged]
			R1 workspace.set_group group:"finance", members:[]
			A workspace.describe -> groups:[{group:"group:g", members:[$X]}]`,
		"must exist": plainTask + `A review.request task_id:$task, artefact:$draft, to:"group:nosuchteam" -> -32602 group:nosuchteam
			A review.request task_id:$task, artefact:$draft, to:"workspace:another" -> -32602 not this workspace
			A whisper.ask task_id:$task, to:"group:no", question:"?", deadline_ms:1, default_if_lapsed:1 -> -32602 group:no
			A deliberate.open to:"group:no", rule:"all_approve" -> -32602 group:no
			A handoff.propose to:"group:no", tasks:[{task_id:$task}] -> -32602 group:no`,
		"admit only their people to a review": asked + `R1 decide.approve task_id:$task -> -32011 not among
			B decide.approve task_id:$task -> -32011
			S decide.approve task_id:$task -> -32011 not among
			view pending R1 -> hidden:true
			view pending R2 -> waiting_for:["group:finance"]
			R2 decide.approve task_id:$task
			view pending R2 -> hidden:true
			R3 decide.approve task_id:$task -> review:{approvers:[$R2,$R3]}`,
		"are judged again when a round completes": asked + `R2 decide.approve task_id:$task
			R1 workspace.set_group group:"finance", members:[$R1,$R3]
			R3 decide.approve task_id:$task -> state:"review_requested"
			R1 decide.approve task_id:$task -> review:{approvers:[$R3,$R1]}`,
		"are not enough for all_approve": plainTask + `
			A review.request task_id:$task, artefact:$draft, to:"group:finance", rule:"all_approve" -> -32602 none is`,
		"answer a whisper": plainTask + `A whisper.ask task_id:$task, to:"group:finance", question:"?", deadline_ms:1000, default_if_lapsed:1
			R1 whisper.answer whisper_id:$whisper, answer:"no" -> -32011
			B whisper.answer whisper_id:$whisper, answer:"no" -> -32011
			R2 whisper.answer whisper_id:$whisper, answer:"yes"
			view whisper R3 -> state:"answered", answer:"yes", answered_by:$R2`,
		"vote": `A deliberate.open to:"group:finance", rule:"all_approve"
			R1 deliberate.vote deliberation_id:$deliberation, vote:"yea" -> -32030
			B deliberate.vote deliberation_id:$deliberation, vote:"yea" -> -32030
			R2 deliberate.comment deliberation_id:$deliberation, comment:"fine"
			R2 deliberate.vote deliberation_id:$deliberation, vote:"yea"
			R2 deliberate.vote deliberation_id:$deliberation, vote:"yea" -> -32031
			view deliberation R3 -> state:"open", tally:{yea:1}, outcome:null, comments:[{from:$R2, comment:"fine"}]
			A deliberate.close deliberation_id:$deliberation -> outcome:"rejected"
			view deliberation R2 -> state:"closed", outcome:"rejected", voters:[{uri:$R2}, {uri:$R3}]`,
		"take a handoff, agents too": plainTask + `A handoff.propose to:"group:finance", tasks:[{task_id:$task}]
			R1 handoff.accept handoff_id:$handoff -> -32052
			B handoff.accept handoff_id:$handoff -> assignee:$B`,
	}.runUnder(t, 2, team(everyProfile)+`R3 participant.join type:"human"
		R1 workspace.set_group group:"finance", members:[$R2,$R3,$B,$S]`)
}
