SELECT CASE 1 WHEN 2 THEN 3.5 ELSE -4e2 END, 7 % 2 BETWEEN 1 AND 2, (1, 'a') < (2, $1), ARRAY[1, 2][1:2], 3 = ANY ('{1,3}');
SELECT substring('abc' FROM 2 FOR 1), E'\n' || $q$x$q$, regexp_replace('abc', '(b+)', '\1', 'g'), split_part('a.b', '.', 2), format('%2$s %L', 1, 2);
SELECT to_char(TIMESTAMP '2024-02-29 10:00', 'YYYY-MM-DD HH24'), to_char(12.5, '999D99'), to_date('2024 05', 'YYYY MM'), round(1.55, 1), 2 ^ 3;
SELECT date_trunc('week', now() AT TIME ZONE 'Europe/Paris') + INTERVAL '1' DAY * 2, extract(epoch FROM DATE '2024-01-01' + 1), make_date(2024, 1, 2);
SELECT jsonb_set('{"a": [1]}', '{a,0}', '2') -> 'a' ->> 0, '10.0.0.0/8'::cidr >> '10.1.2.3', set_masklen('::1'::inet, 64), 1 << 4, left('abc', 2);
