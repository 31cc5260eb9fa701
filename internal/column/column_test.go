package column

import (
	"reflect"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

func decodes[T Value, Out any](t *testing.T, oid uint32, values []T, want []Out) {
	t.Helper()
	var c Of[T]
	c.Add(values[0])
	c.Reset()
	for _, value := range values {
		c.Add(value)
	}
	var got []Out
	if err := pgtype.NewMap().Scan(oid, pgtype.BinaryFormatCode, c.Encode(), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("pgx reads %v (%v), want %v", got, err, want)
	}
}

func TestPgxReadsWhatIsAdded(t *testing.T) {
	decodes(t, pgtype.Int8ArrayOID, []int64{-1, 0, 1 << 62}, []int64{-1, 0, 1 << 62})
	decodes(t, pgtype.BoolArrayOID, []bool{true, false}, []bool{true, false})
	decodes(t, pgtype.TextArrayOID, []string{"", "é"}, []string{"", "é"})
	decodes(t, pgtype.ByteaArrayOID, [][]byte{{0, 1}, nil, {}}, [][]byte{{0, 1}, nil, {}})
	at := time.UnixMilli(1790000000123)
	decodes(t, pgtype.TimestamptzArrayOID, []time.Time{at, {}}, []*time.Time{&at, nil})
}
