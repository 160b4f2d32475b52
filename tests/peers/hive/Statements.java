import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import org.apache.hadoop.hive.conf.HiveConf;
import org.apache.hadoop.hive.ql.DriverFactory;
import org.apache.hadoop.hive.ql.IDriver;
import org.apache.hadoop.hive.ql.processors.CommandProcessorResponse;
import org.apache.hadoop.hive.ql.session.SessionState;

/** Runs each line of its input in Hive, with no server, and prints the rows of the answers. */
public class Statements {
  public static void main(String[] arguments) throws Exception {
    HiveConf settings = new HiveConf();
    SessionState.start(settings);
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String statement; (statement = input.readLine()) != null;) {
      IDriver driver = DriverFactory.newDriver(settings);
      CommandProcessorResponse response = driver.run(statement);
      if (response.getResponseCode() != 0) {
        System.err.println(statement + ": " + response.getErrorMessage());
        System.exit(1);
      }
      for (List<String> rows = new ArrayList<>(); driver.getResults(rows); rows.clear()) {
        rows.forEach(System.out::println);
      }
      driver.close();
    }
    System.exit(0);
  }
}
