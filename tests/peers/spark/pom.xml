<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>widecol</groupId>
  <artifactId>peer-spark</artifactId>
  <version>1</version>
  <description>Spark, which takes HBase from the peer of that name.</description>
  <dependencies>
    <dependency><groupId>org.apache.spark</groupId><artifactId>spark-sql_2.12</artifactId><version>3.5.10</version></dependency>
  </dependencies>
</project>
