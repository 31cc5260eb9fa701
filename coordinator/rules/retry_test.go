package rules_test

import "testing"

func TestIdempotency(t *testing.T) {
	const create = `A task.create kind:"k", input:1, assignee:$A, idempotency_key:"one"`
	scripts{
		"a retry gets the first result, and the task's present state": create + ` -> replayed:null [logged]
			let first = $task
			A task.update task_id:$task, state:"in_progress"
			` + create + `, ts:"2026-01-31T09:00:01Z" -> task_id:$first, state:"in_progress", replayed:true [unlogged]`,
		"another call under the key is refused": create + `
			A task.create kind:"k", input:2, assignee:$A, idempotency_key:"one" -> -32602 used for another call, at seq 6
			A task.complete task_id:$task, idempotency_key:"one" -> -32602 use a new key`,
		"a key is its sender's": create + `
			B task.create kind:"k", input:1, assignee:$A, idempotency_key:"one" -> replayed:null [logged]`,
		"a refusal does not use it up": `
			A task.create kind:"k", input:1, assignee:$X, idempotency_key:"one" -> -32602 not a member
			` + create + ` -> [logged]`,
		"a decision keeps its reference": underReview + `
			R1 decide.approve task_id:$task, idempotency_key:"yes" -> reference:{id:"audit/8"}
			again -> state:"completed", review:{approvers:[$R1]}, reference:{id:"audit/8"}, replayed:true [unlogged]`,
		"it is looked up after membership, and before the pause": create + `
			R1 control.pause scope:"workspace"
			` + create + ` -> replayed:true
			A participant.leave
			` + create + ` -> -32011`,
		"an empty key is none": `
			A task.create kind:"k", input:1, assignee:$A, idempotency_key:""
			again -> replayed:null [logged]`,
		"bad keys": `
			A participant.leave idempotency_key:7 -> -32602 params.idempotency_key must be a string
			A participant.leave idempotency_key:$long -> -32602 params.idempotency_key is 257 bytes long
			A participant.leave idempotency_key:"__proto__" -> -32602 choose another`,
	}.run(t, team(everyProfile))
	scripts{"workspace.create": `
		- workspace.create idempotency_key:"one"
		again -> workspace:"wsp_x", replayed:true [unlogged]`,
	}.run(t, "")
}
