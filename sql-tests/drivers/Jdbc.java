// PostgreSQL's JDBC driver, against the relations of conftest.py. Run it with assertions on.

import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;

public class Jdbc {
    static Connection connect() throws SQLException {
        var env = System.getenv();
        var url = "jdbc:postgresql://%s:%s/millrace?sslmode=verify-full&sslrootcert=%s&reWriteBatchedInserts=true"
            .formatted(env.get("PGHOST"), env.get("PGPORT"), env.get("PGSSLROOTCERT"));
        return DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"));
    }

    /** The driver goes over to a named statement and binary values at the fifth run. */
    static void valuesComeBack(Connection connection) throws SQLException {
        var select = connection.prepareStatement("SELECT ?");
        Object[] values = {
            true, 7, 1L << 40, 0.5, new BigDecimal("-12.25"), "na\u00efve", new UUID(1, 2), LocalDate.of(1999, 12, 31),
            LocalDateTime.of(2024, 2, 29, 1, 2), OffsetDateTime.of(2024, 2, 29, 1, 2, 3, 4000, ZoneOffset.UTC),
        };
        for (var value : values) {
            for (int run = 0; run < 7; run++) {
                select.setObject(1, value);
                var rows = select.executeQuery();
                assert rows.next() && value.equals(rows.getObject(1, value.getClass())) : value;
            }
        }
    }

    static void insert(Connection connection, int... ids) throws SQLException {
        var insert = connection.prepareStatement("INSERT INTO bids VALUES (?, 'lamp', ?)");
        for (int id : ids) {
            insert.setInt(1, id);
            insert.setLong(2, 10L * id);
            insert.addBatch();
        }
        insert.executeBatch();
    }

    public static void main(String[] arguments) throws SQLException {
        try (var writer = connect(); var reader = connect()) {
            valuesComeBack(writer);
            try {
                insert(writer, 9, 9);
                assert false;
            } catch (BatchUpdateException refused) {
                assert refused.getSQLState().equals("23505");
            }
            insert(writer, 1, 2, 3);

            reader.setAutoCommit(false);
            var subscription = reader.createStatement();
            subscription.setFetchSize(1000);
            var changes = subscription.executeQuery("SUBSCRIBE totals");
            assert changes.next() && changes.getLong("top") == 30;
            insert(writer, 4);
            assert changes.next() && changes.getLong("_diff") == -1;
            assert changes.next() && changes.getLong("top") == 40;
            changes.close();
            reader.commit();
            assert reader.isValid(60);
        }
    }
}
