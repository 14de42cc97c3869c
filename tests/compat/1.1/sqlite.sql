PRAGMA foreign_keys=OFF;
BEGIN TRANSACTION;
CREATE TABLE IF NOT EXISTS "stockcas_stock" (
  sku TEXT NOT NULL PRIMARY KEY,
  available BIGINT NOT NULL,
  version BIGINT NOT NULL DEFAULT 0
) WITHOUT ROWID;
INSERT INTO stockcas_stock VALUES('007',8,1);
INSERT INTO stockcas_stock VALUES('CABLE',65,7);
INSERT INTO stockcas_stock VALUES('EXTRA',30,8);
INSERT INTO stockcas_stock VALUES('LAST',0,1);
INSERT INTO stockcas_stock VALUES('LIMITED',8,1);
INSERT INTO stockcas_stock VALUES('O''Brien "5\8" 100%',8,1);
INSERT INTO stockcas_stock VALUES('OVER',5,0);
INSERT INTO stockcas_stock VALUES('PHONE',101,8);
INSERT INTO stockcas_stock VALUES('RESEEDED',8,2);
INSERT INTO stockcas_stock VALUES('SOON',5,0);
INSERT INTO stockcas_stock VALUES('UNTOUCHED',9007199254740993,0);
INSERT INTO stockcas_stock VALUES('phone',8,1);
INSERT INTO stockcas_stock VALUES('~tilde',8,1);
INSERT INTO stockcas_stock VALUES('éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé',8,1);
INSERT INTO stockcas_stock VALUES('茶 壶',8,1);
CREATE TABLE IF NOT EXISTS "stockcas_orders" (
  id TEXT NOT NULL PRIMARY KEY,
  state VARCHAR(16) NOT NULL,
  buyer TEXT,
  created_at BIGINT NOT NULL,
  expires_at BIGINT
) WITHOUT ROWID;
INSERT INTO stockcas_orders VALUES('at-limit','sold','ann',1798549101402,NULL);
INSERT INTO stockcas_orders VALUES('before-reseed','sold',NULL,1798549101444,NULL);
INSERT INTO stockcas_orders VALUES('cancelled','cancelled',NULL,1798549100096,NULL);
INSERT INTO stockcas_orders VALUES('confirmed','sold',NULL,1798549100028,NULL);
INSERT INTO stockcas_orders VALUES('expired','expired',NULL,1798549100126,NULL);
INSERT INTO stockcas_orders VALUES('held','held','bob',1798549100063,1798635500077);
INSERT INTO stockcas_orders VALUES('late','sold','cat',1798549097605,NULL);
INSERT INTO stockcas_orders VALUES('overdue','held',NULL,1798549101479,1798549102479);
INSERT INTO stockcas_orders VALUES('part-refunded','sold',NULL,1798549101304,NULL);
INSERT INTO stockcas_orders VALUES('refunded','refunded',NULL,1798549101271,NULL);
INSERT INTO stockcas_orders VALUES('sold','sold','ann',1798549100001,NULL);
INSERT INTO stockcas_orders VALUES('tombstone','cancelled',NULL,1798549101331,NULL);
INSERT INTO stockcas_orders VALUES('订单 1','sold','Zoë',1798549101424,NULL);
CREATE TABLE IF NOT EXISTS "stockcas_movements" (
  id INTEGER PRIMARY KEY,
  sku TEXT NOT NULL,
  kind VARCHAR(16) NOT NULL,
  order_id TEXT,
  adjustment_id TEXT,
  delta BIGINT NOT NULL,
  balance BIGINT,
  created_at BIGINT NOT NULL
);
INSERT INTO stockcas_movements VALUES(1,'','seed',NULL,NULL,0,0,1798549097461);
INSERT INTO stockcas_movements VALUES(2,'EXTRA','hold','late',NULL,-1,36,1798549097605);
INSERT INTO stockcas_movements VALUES(3,'EXTRA','amend','late','edit-1',-3,33,1798549097619);
INSERT INTO stockcas_movements VALUES(4,'EXTRA','expire','late',NULL,4,37,1798549099792);
INSERT INTO stockcas_movements VALUES(5,'EXTRA','confirm_late','late',NULL,-4,33,1798549099828);
INSERT INTO stockcas_movements VALUES(6,'EXTRA','refund','late','broken-1',1,34,1798549099875);
INSERT INTO stockcas_movements VALUES(7,'EXTRA','write_off','late','broken-1',-1,33,1798549099875);
INSERT INTO stockcas_movements VALUES(8,'EXTRA','adjust',NULL,'damage-1',-2,31,1798549099892);
INSERT INTO stockcas_movements VALUES(9,'EXTRA','count',NULL,'shelf-1',-1,30,1798549099933);
INSERT INTO stockcas_movements VALUES(10,'CABLE','sell','sold',NULL,-3,47,1798549100001);
INSERT INTO stockcas_movements VALUES(11,'PHONE','sell','sold',NULL,-2,98,1798549100001);
INSERT INTO stockcas_movements VALUES(12,'PHONE','hold','confirmed',NULL,-1,97,1798549100028);
INSERT INTO stockcas_movements VALUES(13,'PHONE','confirm','confirmed',NULL,0,97,1798549100043);
INSERT INTO stockcas_movements VALUES(14,'PHONE','hold','held',NULL,-3,94,1798549100063);
INSERT INTO stockcas_movements VALUES(15,'CABLE','hold','cancelled',NULL,-4,43,1798549100096);
INSERT INTO stockcas_movements VALUES(16,'CABLE','cancel','cancelled',NULL,4,47,1798549100111);
INSERT INTO stockcas_movements VALUES(17,'CABLE','hold','expired',NULL,-5,42,1798549100126);
INSERT INTO stockcas_movements VALUES(18,'CABLE','expire','expired',NULL,5,47,1798549101249);
INSERT INTO stockcas_movements VALUES(19,'PHONE','sell','refunded',NULL,-4,90,1798549101271);
INSERT INTO stockcas_movements VALUES(20,'PHONE','refund','refunded',NULL,4,94,1798549101288);
INSERT INTO stockcas_movements VALUES(21,'CABLE','sell','part-refunded',NULL,-2,45,1798549101304);
INSERT INTO stockcas_movements VALUES(22,'PHONE','sell','part-refunded',NULL,-5,89,1798549101304);
INSERT INTO stockcas_movements VALUES(23,'PHONE','refund','part-refunded','return-1',2,91,1798549101318);
INSERT INTO stockcas_movements VALUES(24,'CABLE','restock',NULL,'delivery-1',20,65,1798549101346);
INSERT INTO stockcas_movements VALUES(25,'PHONE','restock',NULL,'delivery-1',10,101,1798549101346);
INSERT INTO stockcas_movements VALUES(26,'LIMITED','sell','at-limit',NULL,-2,8,1798549101402);
INSERT INTO stockcas_movements VALUES(27,'007','sell','订单 1',NULL,-1,8,1798549101424);
INSERT INTO stockcas_movements VALUES(28,'O''Brien "5\8" 100%','sell','订单 1',NULL,-1,8,1798549101424);
INSERT INTO stockcas_movements VALUES(29,'phone','sell','订单 1',NULL,-1,8,1798549101424);
INSERT INTO stockcas_movements VALUES(30,'~tilde','sell','订单 1',NULL,-1,8,1798549101424);
INSERT INTO stockcas_movements VALUES(31,'éééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééééé','sell','订单 1',NULL,-1,8,1798549101424);
INSERT INTO stockcas_movements VALUES(32,'茶 壶','sell','订单 1',NULL,-1,8,1798549101424);
INSERT INTO stockcas_movements VALUES(33,'RESEEDED','sell','before-reseed',NULL,-1,2,1798549101444);
INSERT INTO stockcas_movements VALUES(34,'RESEEDED','seed',NULL,NULL,6,8,1798549101463);
INSERT INTO stockcas_movements VALUES(35,'LAST','hold','overdue',NULL,-1,0,1798549101479);
CREATE TABLE IF NOT EXISTS "stockcas_adjustments" (
  kind VARCHAR(16) NOT NULL,
  id TEXT NOT NULL,
  content TEXT NOT NULL,
  note TEXT,
  PRIMARY KEY (kind, id)
) WITHOUT ROWID;
INSERT INTO stockcas_adjustments VALUES('adjust','damage-1',replace('\nEXTRA	-2','\n',char(10)),'water damage');
INSERT INTO stockcas_adjustments VALUES('amend','edit-1',replace('late\nEXTRA	4','\n',char(10)),NULL);
INSERT INTO stockcas_adjustments VALUES('count','shelf-1',replace('\nEXTRA	30\n	as of 1798549099933','\n',char(10)),NULL);
INSERT INTO stockcas_adjustments VALUES('refund','broken-1',replace('late\nEXTRA	1\n	not restocked','\n',char(10)),NULL);
INSERT INTO stockcas_adjustments VALUES('refund','return-1',replace('part-refunded\nPHONE	2','\n',char(10)),NULL);
INSERT INTO stockcas_adjustments VALUES('restock','delivery-1',replace('\nCABLE	20\nPHONE	10','\n',char(10)),NULL);
CREATE TABLE IF NOT EXISTS "stockcas_rules" (
  sku TEXT NOT NULL PRIMARY KEY,
  per_buyer BIGINT,
  opens BIGINT,
  closes BIGINT
) WITHOUT ROWID;
INSERT INTO stockcas_rules VALUES('LIMITED',2,1577836800000,7226582400000);
INSERT INTO stockcas_rules VALUES('OVER',NULL,NULL,1577836800000);
INSERT INTO stockcas_rules VALUES('SOON',NULL,7226582400000,NULL);
CREATE TABLE IF NOT EXISTS "stockcas_schema" (
  version BIGINT NOT NULL PRIMARY KEY
) WITHOUT ROWID;
INSERT INTO stockcas_schema VALUES(2);
CREATE TABLE IF NOT EXISTS "stockcas_settings" (
  id BIGINT NOT NULL PRIMARY KEY,
  stock_table TEXT NOT NULL,
  sku_column TEXT NOT NULL,
  quantity_column TEXT NOT NULL,
  version_column TEXT NOT NULL,
  events BIGINT NOT NULL,
  pruned_before BIGINT
) WITHOUT ROWID;
INSERT INTO stockcas_settings VALUES(1,'','sku','available','',1,1798549097576);
CREATE TABLE IF NOT EXISTS "stockcas_events" (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  order_id TEXT NOT NULL,
  kind VARCHAR(16) NOT NULL,
  state VARCHAR(16) NOT NULL,
  buyer TEXT,
  created_at BIGINT NOT NULL
);
INSERT INTO stockcas_events VALUES(1,'late','hold','held','cat',1798549097605);
INSERT INTO stockcas_events VALUES(2,'late','amend','held','cat',1798549097619);
INSERT INTO stockcas_events VALUES(3,'late','expire','expired','cat',1798549099792);
INSERT INTO stockcas_events VALUES(4,'late','confirm','sold','cat',1798549099828);
INSERT INTO stockcas_events VALUES(5,'late','refund','sold','cat',1798549099875);
INSERT INTO stockcas_events VALUES(6,'sold','sell','sold','ann',1798549100001);
INSERT INTO stockcas_events VALUES(7,'confirmed','hold','held',NULL,1798549100028);
INSERT INTO stockcas_events VALUES(8,'confirmed','confirm','sold',NULL,1798549100043);
INSERT INTO stockcas_events VALUES(9,'held','hold','held','bob',1798549100063);
INSERT INTO stockcas_events VALUES(10,'held','extend','held','bob',1798549100077);
INSERT INTO stockcas_events VALUES(11,'cancelled','hold','held',NULL,1798549100096);
INSERT INTO stockcas_events VALUES(12,'cancelled','cancel','cancelled',NULL,1798549100111);
INSERT INTO stockcas_events VALUES(13,'expired','hold','held',NULL,1798549100126);
INSERT INTO stockcas_events VALUES(14,'expired','expire','expired',NULL,1798549101249);
INSERT INTO stockcas_events VALUES(15,'refunded','sell','sold',NULL,1798549101271);
INSERT INTO stockcas_events VALUES(16,'refunded','refund','refunded',NULL,1798549101288);
INSERT INTO stockcas_events VALUES(17,'part-refunded','sell','sold',NULL,1798549101304);
INSERT INTO stockcas_events VALUES(18,'part-refunded','refund','sold',NULL,1798549101318);
INSERT INTO stockcas_events VALUES(19,'tombstone','cancel','cancelled',NULL,1798549101331);
INSERT INTO stockcas_events VALUES(20,'at-limit','sell','sold','ann',1798549101402);
INSERT INTO stockcas_events VALUES(21,'订单 1','sell','sold','Zoë',1798549101424);
INSERT INTO stockcas_events VALUES(22,'before-reseed','sell','sold',NULL,1798549101444);
INSERT INTO stockcas_events VALUES(23,'overdue','hold','held',NULL,1798549101479);
CREATE TABLE IF NOT EXISTS "stockcas_counts" (
  sku TEXT NOT NULL PRIMARY KEY,
  as_of BIGINT NOT NULL
) WITHOUT ROWID;
INSERT INTO stockcas_counts VALUES('EXTRA',1798549099933);
CREATE TABLE IF NOT EXISTS "stockcas_totals" (
  sku TEXT NOT NULL PRIMARY KEY,
  through_id BIGINT NOT NULL,
  balance BIGINT NOT NULL,
  ordered BIGINT NOT NULL
) WITHOUT ROWID;
INSERT INTO stockcas_totals VALUES('EXTRA',1,37,3);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('stockcas_events',23);
CREATE INDEX "stockcas_orders_buyer" ON "stockcas_orders" (buyer, created_at) WHERE buyer IS NOT NULL;
CREATE INDEX "stockcas_orders_expiry" ON "stockcas_orders" (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX "stockcas_movements_sku" ON "stockcas_movements" (sku, id);
CREATE INDEX "stockcas_movements_order" ON "stockcas_movements" (order_id, sku);
CREATE INDEX "stockcas_events_order" ON "stockcas_events" (order_id);
COMMIT;
