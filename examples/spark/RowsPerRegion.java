import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.io.ImmutableBytesWritable;
import org.apache.hadoop.hbase.mapreduce.TableInputFormat;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;

/**
 * Reads a table as an RDD, which has a partition for each region, and counts the rows of each.
 * Usage: RowsPerRegion TABLE. Nothing in it is particular to widecol.
 */
public class RowsPerRegion {
  public static void main(String[] arguments) {
    Configuration settings = HBaseConfiguration.create();
    settings.set(TableInputFormat.INPUT_TABLE, arguments[0]);
    try (JavaSparkContext spark = new JavaSparkContext(new SparkConf().setAppName("rows per region"))) {
      JavaPairRDD<ImmutableBytesWritable, Result> rows =
          spark.newAPIHadoopRDD(settings, TableInputFormat.class, ImmutableBytesWritable.class, Result.class);
      List<Long> counts = rows.mapPartitions(partition -> {
        long count = 0;
        for (; partition.hasNext(); partition.next()) count++;
        return List.of(count).iterator();
      }).collect();
      System.out.println(counts);
    }
  }
}
