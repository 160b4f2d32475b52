import java.io.IOException;
import java.util.StringTokenizer;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.io.ImmutableBytesWritable;
import org.apache.hadoop.hbase.mapreduce.TableMapReduceUtil;
import org.apache.hadoop.hbase.mapreduce.TableMapper;
import org.apache.hadoop.hbase.mapreduce.TableReducer;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.io.NullWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;

/**
 * Counts the words in the column f:text of one table, with a task for each region, into the column f:count of another.
 * Usage: WordCount SOURCE TARGET. Nothing in it is particular to widecol.
 */
public class WordCount {
  static final byte[] FAMILY = Bytes.toBytes("f"), TEXT = Bytes.toBytes("text"), COUNT = Bytes.toBytes("count");

  static class Words extends TableMapper<Text, LongWritable> {
    @Override
    protected void setup(Context context) {
      context.getCounter("WordCount", "regions").increment(1);
    }

    @Override
    protected void map(ImmutableBytesWritable key, Result row, Context context) throws IOException, InterruptedException {
      for (StringTokenizer words = new StringTokenizer(Bytes.toString(row.getValue(FAMILY, TEXT))); words.hasMoreTokens();) {
        context.write(new Text(words.nextToken()), new LongWritable(1));
      }
    }
  }

  static class Sums extends TableReducer<Text, LongWritable, NullWritable> {
    @Override
    protected void reduce(Text word, Iterable<LongWritable> counts, Context context) throws IOException, InterruptedException {
      long sum = 0;
      for (LongWritable count : counts) sum += count.get();
      context.write(NullWritable.get(), new Put(word.copyBytes()).addColumn(FAMILY, COUNT, Bytes.toBytes(Long.toString(sum))));
    }
  }

  public static void main(String[] arguments) throws Exception {
    Job job = Job.getInstance(HBaseConfiguration.create(), "word count");
    job.setJarByClass(WordCount.class);
    Scan scan = new Scan().addColumn(FAMILY, TEXT).setCacheBlocks(false);
    TableMapReduceUtil.initTableMapperJob(arguments[0], scan, Words.class, Text.class, LongWritable.class, job);
    TableMapReduceUtil.initTableReducerJob(arguments[1], Sums.class, job);
    if (!job.waitForCompletion(false)) System.exit(1);
    System.out.println(job.getCounters().findCounter("WordCount", "regions").getValue() + " regions read");
  }
}
